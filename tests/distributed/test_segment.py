"""`segment` on Dask arrays gives the in-memory labels."""

import copy
import pickle

import dask.array as da
import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import gpushift as gs
from tests.distributed.helpers import counted, task_count
from tests.segmentation.scenes import assert_same, assert_well_formed, disc, photo, read_all, salted


def segmented(image, chunks, mask=None, **options):
    """The lazy result and the in-memory one, which have been checked to agree."""
    lazy_mask = None if mask is None else da.from_array(mask, 90)
    lazy = gs.segment(da.from_array(image, chunks), mask=lazy_mask, **options)
    expected = gs.segment(image, mask=mask, **options)
    assert isinstance(lazy.labels, da.Array)
    assert lazy.labels.dtype == np.int32
    assert_array_equal(lazy.labels.compute(), expected.labels, strict=True)
    assert_array_equal(lazy.count, expected.count)
    assert lazy.parameters == expected.parameters
    return lazy, expected


@pytest.mark.parametrize("chunks", [128, (100, 77, 1), (7, 500, 3), -1])
@pytest.mark.parametrize("options", [{}, {"n_regions": 700}, {"scale": 0.2, "spatial_radius": 10.5}])
def test_a_photo(chunks, options):
    lazy, _ = segmented(photo(390, 350), chunks, **options)
    assert_well_formed(lazy.labels.compute(), lazy.count)


def test_the_scale_of_contrast_is_the_whole_images(rng):
    image = rng.normal(0, 1, (7, 260, 300)) + 6 * disc(260, 300) + np.linspace(0, 40, 300)
    segmented(image.astype(np.float32), (2, 128, 128), channel_axis=0)


def test_missing_pixels_and_whole_missing_tiles(rng):
    image, mask = photo(390, 350).astype(np.float32), np.ones((390, 350), bool)
    image[120:135, 100:140] = np.nan
    mask[200:, :180] = False
    lazy, _ = segmented(image, 128, mask)
    assert (lazy.labels.compute()[200:, :180] == -1).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_impulsive_noise_among_missing_pixels(rng, dtype):
    image = np.ma.masked_array(salted(photo(260, 200), 0.1, rng).astype(dtype))
    image[120:135, 100:140] = np.ma.masked
    segmented(image, 128, np.indices((260, 200))[1] > 9)


def test_a_batch_with_a_missing_image():
    image = np.ma.masked_array([photo(260, 90), photo(260, 90)[::-1], photo(260, 90)])
    image[1] = np.ma.masked
    assert segmented(image, (2, 128, 50, 3))[0].count[1] == 0


def test_a_flat_image_is_one_region():
    assert segmented(np.full((260, 260), 7, np.uint16), 128)[0].count == 1


def test_a_volume_and_a_signal(rng):
    ball = ((np.indices((100, 20, 100)).T - [50, 10, 50]) ** 2).sum(axis=-1) < 30**2
    segmented(ball * 50 + rng.normal(0, 3, ball.shape), 48, ndim=3)
    segmented(np.repeat(rng.random(20), 600) + rng.normal(0, 0.01, 12_000), 4000)


def test_more_regions_than_a_short_integer_holds(rng):
    image = rng.integers(0, 256, (600, 600), np.uint8)
    assert segmented(image, (600, 300), n_regions=70_000, min_size=1)[0].count == 70_000


def test_the_labels_take_a_few_tasks_a_chunk():
    labels = gs.segment(da.zeros((768, 768), dtype=np.uint8, chunks=128)).labels
    assert task_count(labels) <= 4 * 36


@pytest.mark.parametrize("kind", ["photo", "bands first", "batch", "signal"])
def test_the_table_and_the_pictures(kind):
    image, mask = photo(260, 200), np.ones((260, 200), bool)
    mask[130:, :110] = False
    if kind == "bands first":
        image = np.moveaxis(image * np.float32(0.37) - 9, -1, 0)
    elif kind == "batch":
        image = np.stack([image[..., :1], image[::-1, :, 1:2]]).astype(np.uint16) * 90
    elif kind == "signal":
        image, mask = image[..., 0].ravel()[:9000], None
    lazy, expected = segmented(image, 4000 if kind == "signal" else 100, mask)
    table = lazy.table()
    assert list(table) == list(expected.table())
    for name, column in expected.table().items():
        assert_allclose(table[name], column, rtol=1e-9, strict=True)
    assert_array_equal(lazy.overlay((1, 2, 3)).compute(), expected.overlay((1, 2, 3)), strict=True)
    assert_allclose(lazy.mean_image().compute(), expected.mean_image(), rtol=1e-6, strict=True)


def test_the_warning_names_the_callers_line():
    with pytest.warns(UserWarning, match="min_size=1000") as caught:
        gs.segment(da.from_array(photo()), n_regions=9, min_size=1000)
    assert caught[0].filename == __file__


def test_the_caller_may_assign_to_the_array_afterwards():
    image = da.from_array(photo(), 30)
    lazy = gs.segment(image)
    image[:] = 0
    assert_allclose(lazy.table()["mean_0"], gs.segment(photo()).table()["mean_0"])


@pytest.mark.parametrize("kind", ["photo", "masked batch"])
def test_it_is_stored_as_a_result_in_memory(kind, tmp_path):
    image = photo(140, 150)
    if kind == "masked batch":
        image = np.ma.masked_less([image, image[::-1], 0 * image], 9).transpose(0, 3, 1, 2).astype(">u2")
    lazy, expected = segmented(image, 64)
    gs.save(lazy, tmp_path / "regions.npz")
    data = pickle.dumps(lazy)
    assert data.count(b"gpushift") == 1
    for again in gs.load(tmp_path / "regions.npz"), pickle.loads(data):
        assert type(again) is gs.Segmentation
        assert_same(read_all(again), read_all(expected))


def test_neither_a_copy_nor_a_refusal_to_store_reads_the_image(tmp_path, monkeypatch):
    image, reads = counted(da.from_array(photo(), 30))
    lazy = gs.segment(image)
    reads.clear()
    monkeypatch.setattr("gpushift.distributed.segmentation.result._MAX_STORED_BYTES", 40 * 70 * 11 - 1)
    with pytest.raises(ValueError, match=r"30,800 bytes.*to_zarr"):
        gs.save(lazy, tmp_path / "regions.npz")
    copies = copy.copy(lazy), copy.deepcopy(lazy)
    assert reads == list(tmp_path.iterdir()) == []
    for again in copies:
        assert isinstance(again.labels, da.Array)
        assert_same(read_all(again), read_all(lazy))


def test_cuts_neighbors_and_polygons():
    lazy, expected = segmented(np.ma.masked_less(photo(260, 200), 9), 64, spacing=(2, 3))
    lazy, expected = lazy.at(scale=0.3), expected.at(scale=0.3)
    assert_array_equal(lazy.labels.compute(), expected.labels)
    assert_same(lazy.neighbors(), expected.neighbors())
    outlines = lazy.polygons()
    assert shapely.equals(outlines, expected.polygons()).all()
    assert shapely.is_valid(outlines).all()
    assert shapely.coverage_is_valid(outlines)


def test_markers():
    scribbles = np.zeros((260, 200), np.uint16)
    scribbles[100:160, 120:135], scribbles[5, :], scribbles[250, 190] = 7, 2, 7
    for markers in scribbles, [(128, 128), (3, 190), (259, 0)]:
        lazy, expected = segmented(photo(260, 200), 128, markers=markers)
        assert_array_equal(lazy.table()["marker"], expected.table()["marker"])


@pytest.mark.parametrize(
    ("shape", "chunks", "options"),
    [
        ((420, 390), (130, 97), {}),
        ((420, 390), 150, {"spacing": (1.5, 1), "polarity": "dark", "diameter": 6}),
        ((20, 24, 400), (7, 9, 131), {"ndim": 3}),
        ((5000,), 333, {}),
    ],
)
def test_objects_have_no_seams(rng, shape, chunks, options):
    image = ndimage.gaussian_filter(rng.normal(size=shape), 2.5).clip(0) + rng.normal(0, 0.003, shape)
    image[..., 140:150] = np.nan
    lazy, expected = (gs.segment_objects(own, **options) for own in (da.from_array(image, chunks), image))
    assert lazy.parameters == expected.parameters
    assert expected.count > 20
    assert_array_equal(lazy.labels.compute(), expected.labels, strict=True)
    assert_allclose(lazy.table()["perimeter"], expected.table()["perimeter"])


def test_a_blank_image_has_no_objects():
    found = gs.segment_objects(da.zeros((300, 300), chunks=100))
    assert (found.count, found.labels.max().compute(), len(found.table()["area"])) == (0, -1, 0)
