"""The filters on Dask arrays give the in-memory result, whatever the chunks."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import gpushift as gs
from gpushift.backend.settings import kernel_policy, worker_limit
from gpushift.distributed.graph import collect, map_blocks
from gpushift.ops.borders import MODES
from tests.distributed.helpers import task_count, unreadable
from tests.segmentation.scenes import photo

FILTERS = {
    "box_blur": lambda image, **options: gs.box_blur(image, (2, 3), passes=2, **options),
    "blur": lambda image, **options: gs.blur(image, 2.3, **options),
    "ranklets": lambda image, **options: gs.ranklets(image, [4, 8], **options),
    "mean_shift_filter": lambda image, **options: gs.mean_shift_filter(image, 2.5, 30, max_iter=3, **options),
}


def assert_same(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(lazy.compute(), expected, strict=True)


@st.composite
def cuts(draw, length):
    """Uneven chunks, with empty ones among them."""
    edges = sorted(draw(st.lists(st.integers(0, length), max_size=5)))
    return tuple(np.diff([0, *edges, length]).tolist())


@pytest.mark.parametrize("name", FILTERS)
@given(st.tuples(cuts(61), cuts(75), cuts(3)), st.sampled_from(MODES))
def test_any_chunks_leave_no_seams(name, chunks, mode):
    image, options = photo(61, 75), {} if name == "mean_shift_filter" else {"mode": mode}
    lazy = FILTERS[name](da.from_array(image, chunks), **options)
    assert_same(lazy, FILTERS[name](image, **options))
    assert lazy.chunks[-3:] == chunks


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("radius", [3, 40, 500])
def test_the_border_applies_at_each_pass(rng, mode, radius):
    expected = image = rng.random((45, 190))
    for _ in range(3):
        expected = ndimage.uniform_filter(expected, 2 * radius + 1, mode=mode)
    lazy = gs.box_blur(da.from_array(image, 20), radius, passes=3, mode=mode)
    assert_allclose(lazy.compute(), expected, atol=1e-13)


@pytest.mark.parametrize(
    ("shape", "chunks", "options"),
    [
        ((300,), 37, {}),
        ((3, 50, 60), (1, 25, 20), {}),
        ((2, 40, 40, 7), (1, 20, 20, 3), {"channel_axis": -1}),
        ((6, 40, 4), (4, 20, 2), {"channel_axis": None}),
        ((30, 30, 30), 15, {"ndim": 3}),
        ((0, 9), 3, {}),
    ],
)
def test_axes_are_those_of_the_whole_image(rng, shape, chunks, options):
    image = rng.integers(0, 256, shape, np.uint8)
    calls = [(gs.blur, 1.5), (gs.mean_shift_filter, 1, 90)] + [(gs.ranklets, 4)] * ("ndim" not in options)
    for function, *args in calls:
        assert_same(
            function(da.from_array(image, chunks), *args, **options), function(image, *args, **options)
        )


@pytest.mark.parametrize("name", ["blur", "mean_shift_filter"])
@pytest.mark.parametrize("shape", [(50, 60), (2, 50, 60), (2, 50, 60, 3), (1, 1, 60, 1)])
def test_masks_of_every_shape(rng, name, shape):
    image, mask = np.stack([photo(50, 60), photo(50, 60)[::-1]]), rng.random(shape) > 0.2
    for given_mask in (mask, da.from_array(mask, 17)):
        lazy = FILTERS[name](da.from_array(image, (1, 25, 20, 2)), mask=given_mask)
        assert_same(lazy, FILTERS[name](image, mask=mask))


@pytest.mark.parametrize("name", FILTERS)
def test_masked_arrays(name):
    image = np.ma.masked_greater(photo(50, 60)[..., 0], 230)
    found, expected = FILTERS[name](da.from_array(image, 25)).compute(), FILTERS[name](image)
    assert_array_equal(np.ma.getdata(found), np.ma.getdata(expected))
    assert_array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(expected))


def test_a_nan_reaches_only_its_windows():
    image = np.ones((60, 60), np.float32)
    image[29, 31] = np.nan
    assert np.isnan(gs.box_blur(da.from_array(image, 30), 4).compute()).sum() == 81


def test_positions_are_in_the_whole_image():
    image, options = np.moveaxis(photo(61, 75), -1, 0), {"return_positions": True, "origin": (1, 4)}
    lazy = FILTERS["mean_shift_filter"](da.from_array(image, (3, 21, 25)), **options)
    for pair in zip(lazy, FILTERS["mean_shift_filter"](image, **options), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("name", FILTERS)
def test_nothing_is_computed_and_tasks_grow_with_the_chunks(name):
    def tasks_a_chunk(side):
        image, mask = unreadable((side, side, 3), 100, np.uint8), unreadable((side, side), 200, bool)
        lazy = FILTERS[name](image, **{} if name == "ranklets" else {"mask": mask})
        return task_count(lazy) / image.npartitions

    assert tasks_a_chunk(3200) < 1.2 * tasks_a_chunk(800) < 30


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda image: gs.blur(image, -1), "sigma"),
        (lambda image: gs.blur(image, 1, mode="edge"), "mode must be"),
        (lambda image: gs.blur(image, 1, mask=np.ones((9, 9))), "mask has shape"),
        (lambda image: gs.blur(image.astype(complex), 1), "real numbers"),
        (lambda image: gs.blur(image, 1, radius=2), "radius"),
        (lambda image: gs.ranklets(image, 3), "even"),
        (lambda image: gs.mean_shift_filter(image, 3, 10, max_iter=0), "max_iter"),
        (lambda image: gs.segment(image, scale=0), "scale"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(unreadable((40, 40), 20, np.uint8))


def test_results_with_different_options_do_not_share_tasks(rng):
    image = rng.random((40, 40))
    lazy = da.from_array(image, 20)
    assert gs.blur(lazy, 1).name == gs.blur(lazy, 1).name
    for sigma, found in zip((1, 1.1), dask.compute(gs.blur(lazy, 1), gs.blur(lazy, 1.1)), strict=True):
        assert_allclose(found, gs.blur(image, sigma))


def test_tasks_take_one_thread_and_the_callers_kernels():
    with gs.config(workers=8, kernels="off"):
        settings = collect(map_blocks(lambda _: (worker_limit(), kernel_policy()), da.ones(2, chunks=1)))
    assert settings.compute(scheduler="threads") == [(1, "off")] * 2
