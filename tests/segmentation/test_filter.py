import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpushift as gs
from tests import backends
from tests.backends import ONE_PER_PATH, on
from tests.segmentation import oracles
from tests.segmentation.scenes import photo


def test_equals_opencv(backend):
    image = photo(24, 37)
    found = backend.host(gs.mean_shift_filter(backend.array(image), 4, 20))
    assert_array_equal(found, cv2.pyrMeanShiftFiltering(image, 4, 20, maxLevel=0))


@on(*ONE_PER_PATH)
@pytest.mark.parametrize(
    ("spatial", "color", "steps"),
    [(1, 3.3, 5), (2.5, 15, 5), (3.5, 30, 2), (2.7, 103, 9), (20, 25, 5), (3, 300, 5)],
)
def test_equals_opencv_at_any_radius(backend, spatial, color, steps):
    image = photo(14, 45)
    stop = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, steps, 1)
    found = backend.host(gs.mean_shift_filter(backend.array(image), spatial, color, max_iter=steps))
    assert_array_equal(found, cv2.pyrMeanShiftFiltering(image, spatial, color, maxLevel=0, termcrit=stop))


@pytest.mark.parametrize(
    ("shape", "spatial", "color"),
    [
        ((90, 300), 5, 12),
        ((80, 90), 40, 100),
        ((20, 128), 9, 254),
        ((135, 20), 130, 60),
        ((40, 50), 8, 45),
        ((40, 50), 10, 20),
    ],
)
def test_equals_opencv_on_long_rows_and_wide_windows(shape, spatial, color):
    image = photo(*shape)
    assert_array_equal(
        gs.mean_shift_filter(image, spatial, color),
        cv2.pyrMeanShiftFiltering(image, spatial, color, maxLevel=0),
    )


@given(
    st.tuples(st.integers(1, 50), st.integers(1, 290)),
    st.sampled_from([1, 2.5, 7, 8, 9.5, 12, 20, 26, 33]),
    st.sampled_from([1, 20, 45, 103, 254]),
    st.integers(0, 99),
)
def test_bytes_int16_and_floats_agree(shape, spatial, color, seed):
    rng = np.random.default_rng(seed)
    # Rare values at the window's limit make the largest sums.
    images = (
        np.where(rng.random((2, *shape, 1)) < 0.02, [color, 0, 0], 0) if seed % 2 else [photo(*shape)] * 2
    )
    options = {"origin": (seed, 2**31 - seed), "return_positions": True, "channel_axis": -1}
    options["mask"] = rng.random((2, *shape)) >= seed % 3 / 10
    images = np.array(images, np.uint8)
    # With values past 14 bits in the batch, all of it is filtered in floats.
    wide = np.concatenate([images, np.full_like(images, 65535, np.uint16)])
    wanted = gs.mean_shift_filter(
        wide, spatial, color, **options | {"mask": np.tile(options["mask"], (2, 1, 1))}
    )
    for kind in (np.uint8, np.uint16):
        np.testing.assert_equal(
            gs.mean_shift_filter(images.astype(kind), spatial, color, **options),
            tuple(part[:2] for part in wanted),
        )


def test_wide_windows_in_a_batch_of_masked_volumes(rng):
    volumes, mask = rng.integers(60, size=(2, 2, 19, 21, 3), dtype=np.uint8), rng.random((2, 2, 19, 21)) > 0.2
    colors, positions = gs.mean_shift_filter(
        volumes, (1, 9, 8), 30, mask=mask, ndim=3, channel_axis=-1, return_positions=True
    )
    wanted = oracles.mean_shift_filter(volumes[1], (1, 9, 8), 30, present=mask[1])
    assert_array_equal(colors[1], wanted[0])
    assert_array_equal(positions[1], wanted[1])


@pytest.mark.parametrize("name", ONE_PER_PATH)
@given(st.data())
def test_follows_the_rule_on_any_shape(name, data):
    shape = data.draw(st.lists(st.integers(1, 7), min_size=1, max_size=3))
    radii = data.draw(st.lists(st.integers(1, 3), min_size=len(shape), max_size=len(shape)))
    dtype, channels, top = data.draw(
        st.sampled_from(
            [
                ("uint8", 3, 255),
                ("uint16", 3, 9000),
                ("uint16", 9, 1200),
                ("int32", 3, 2e9),
                ("float64", 3, 1),
            ]
        )
    )
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    image = (top * (1 - rng.random((2, *shape, channels)) / 3)).astype(dtype)
    mask = rng.random((2, *shape)) > data.draw(st.sampled_from([0, 0.3]))
    with backends.use(name) as backend:
        options = {"mask": mask, "ndim": len(shape), "channel_axis": -1, "return_positions": True}
        colors, positions = map(
            backend.host, gs.mean_shift_filter(backend.array(image), radii, top / 5, **options)
        )
    assert colors.dtype == image.dtype
    for k in range(2):
        wanted = oracles.mean_shift_filter(image[k], radii, top / 5, present=mask[k])
        assert_allclose(colors[k], wanted[0], rtol=1e-12)
        assert_array_equal(positions[k], wanted[1])


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -3.4e38])
def test_a_wild_value_stays_where_it_is(backend, bad):
    image = photo(12, 20).astype(np.float32)
    mask = np.ones(image.shape[:2], bool)
    image[5, 9, 1], mask[5, 9] = bad, False
    found = backend.host(gs.mean_shift_filter(backend.array(image), 3, 20))
    assert_allclose(found, oracles.mean_shift_filter(image, (3, 3), 20, present=mask)[0], rtol=1e-5)


@pytest.mark.parametrize("unit", [2.0**-100, 2.0**100])
def test_the_unit_does_not_matter(unit):
    image = photo(12, 20).astype(np.float32)
    assert_allclose(
        gs.mean_shift_filter(image * unit, 3, 9 * unit) / unit, gs.mean_shift_filter(image, 3, 9), 1e-5
    )


@on(*ONE_PER_PATH)
def test_a_tile_with_its_halo_and_origin_equals_the_whole(backend):
    image = photo(30, 50)
    tile = gs.mean_shift_filter(backend.array(image[3:, 7:]), 1.5, 25, origin=(3, 7))
    assert_array_equal(backend.host(tile)[10:, 10:], gs.mean_shift_filter(image, 1.5, 25)[13:, 17:])


def test_layouts_and_types_are_kept():
    image = photo(9, 11)
    wanted, before = gs.mean_shift_filter(image, 2, 20), image.copy()
    assert_array_equal(image, before)
    assert_array_equal(gs.mean_shift_filter(np.moveaxis(image, -1, 0), 2, 20), np.moveaxis(wanted, -1, 0))
    assert_array_equal(gs.mean_shift_filter(image.astype(">u2"), 2, 20), wanted)
    assert gs.mean_shift_filter(image.astype(np.float16), 2, 20).dtype == np.float16
    assert_array_equal(gs.mean_shift_filter(image > 99, 2, 0.5), image > 99, strict=True)
    assert gs.mean_shift_filter(image[:0], 2, 20).shape == (0, 11, 3)


def test_a_masked_array_stays_masked():
    image = np.ma.masked_array(np.uint8([10, 12, 25, 14]), [0, 0, 1, 0])
    assert gs.mean_shift_filter(image, 3, 30).tolist() == [12, 12, None, 12]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"spatial_radius": 0.5}, "spatial_radius must be at least 1"),
        ({"spatial_radius": 501}, "at most 500"),
        ({"spatial_radius": (1, 2, 3)}, "each of the 2 axes"),
        ({"color_radius": 0}, "color_radius must be above 0"),
        ({"color_radius": np.nan}, "color_radius must be a finite"),
        ({"max_iter": 0}, "max_iter must be at least 1"),
        ({"mask": np.ones((2, 2))}, "mask has shape"),
        ({"image": np.broadcast_to(0.0, (200,) * 3), "ndim": 3, "spatial_radius": 60}, "window of 1,771,561"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        gs.mean_shift_filter(**{"image": np.zeros((5, 5)), "spatial_radius": 2, "color_radius": 1} | options)
