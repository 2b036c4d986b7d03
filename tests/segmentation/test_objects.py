"""`segment_objects` finds known objects, and its ops agree with SciPy on every path."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data

import gpushift as gs
from gpushift.ops.morphology import CURVATURE_BITS, MAX_VALUE, Erosion, erode, find_basins
from gpushift.ops.pyramid import halve, measure_blobs, upsample
from tests import backends
from tests.segmentation.scenes import assert_matches, assert_well_formed, balls, cells, salted
from tests.segmentation.test_ops import PATHS, grids


@pytest.mark.parametrize("radius", [6, 9, 25])
@pytest.mark.parametrize("polarity", ["bright", "dark"])
def test_touching_objects_are_split(rng, radius, polarity):
    image, truth = cells(rng, (16 * radius, 21 * radius), radius)
    found = gs.segment_objects(image if polarity == "bright" else 1e-9 * (7e6 - image))
    assert found.parameters == {"diameter": pytest.approx(2 * radius, rel=0.35), "polarity": polarity}
    assert_matches(found.labels, truth, 0.7)
    assert_well_formed(found.labels, found.count)


@pytest.mark.parametrize("smoothing", [0.6, 0.8, 1.5])
def test_smoothed_noise_makes_no_objects(rng, smoothing):
    noise = ndimage.gaussian_filter(rng.normal(size=(400, 400)), smoothing)
    noise /= noise.std()
    assert gs.segment_objects(noise).count == 0
    truth = balls(noise.shape, [(60, 80), (200, 300), (330, 150)], 9)
    assert_matches(gs.segment_objects(noise + 5 * (truth >= 0)).labels, truth, 0.6)


@pytest.mark.filterwarnings("error")
def test_masked_nodata_in_several_bands_does_not_overflow(rng):
    image, truth = cells(rng)
    bands = np.dstack([image, image]).astype(np.float32)
    bands[:2] = np.finfo(np.float32).min
    assert_matches(gs.segment_objects(bands, mask=bands[..., 0] > 0, channel_axis=-1).labels, truth)


def test_packed_objects_are_not_taken_for_smoothed_noise(rng):
    rows, columns = np.mgrid[:20, :20].reshape(2, -1)
    centers = np.c_[10.4 * rows, 12 * columns + 6 * (rows % 2)] + rng.normal(0, 0.4, (400, 2))
    image = ndimage.gaussian_filter(1.0 * (balls((200, 235), centers, 4.5) >= 0), 1)
    assert gs.segment_objects(image + rng.normal(0, 0.1, image.shape), polarity="bright").count > 350


@pytest.mark.parametrize("step", [1, 3])
def test_a_stack(rng, step):
    image, truth = cells(rng, (36, 70, 70), 8)
    found = gs.segment_objects(image[::step], spacing=(0.1 * step, 0.1, 0.1), ndim=3)
    assert found.parameters["diameter"] == pytest.approx(1.6, rel=0.35)
    assert_matches(found.labels, truth[::step], 0.7)


@pytest.mark.parametrize("slices", [1, 3])
def test_a_stack_thinner_than_its_objects(rng, slices):
    image, truth = cells(rng)
    assert_matches(gs.segment_objects(np.stack([image] * slices), ndim=3).labels[0], truth)


@pytest.mark.parametrize("shape", [(200,), (1, 200), (200, 1)])
def test_peaks_along_a_line(shape):
    assert gs.segment_objects(np.reshape(np.arange(200) % 40 // 10 == 1, shape)).count == 5


@pytest.mark.parametrize("harm", ["uneven light", "noise", "salt", "nucleoli", "a binary mask"])
def test_hard_images(rng, harm):
    image, truth = cells(rng)
    image = {
        "uneven light": image * np.linspace(0.5, 1.5, image.shape[1]),
        "noise": image + rng.normal(0, 150, image.shape),
        "salt": salted(image, 0.02, rng, (0, 65535)),
        "nucleoli": np.where(ndimage.distance_transform_edt(truth >= 0) > 7.5, 2200, image),
        "a binary mask": truth >= 0,
    }[harm]
    assert_matches(gs.segment_objects(image).labels, truth, 0.65)


def test_the_coins():
    areas = gs.segment_objects(data.coins()).table()["area"]
    assert np.count_nonzero(areas > 900) == 24 == len(areas)


@pytest.mark.parametrize("shape", [(200, 200), (1, 1), (3, 50), (40,)])
def test_a_blank_image_has_no_objects(rng, shape):
    for image in np.ones(shape), rng.normal(size=shape), rng.poisson(3, shape), np.full(shape, np.nan):
        found = gs.segment_objects(image)
        assert found.count == len(found.table()["area"]) == len(found.neighbors()["border"]) == 0
        assert (found.labels == -1).all()


def test_a_diameter_chooses_between_two_sizes(rng):
    large, small = balls((200, 300), [(100, 90)], 50), balls((200, 300), [(40, 220), (150, 250)], 5)
    image = 1.0 * (large >= 0) + (small >= 0) + rng.normal(0, 0.05, large.shape)
    assert_matches(gs.segment_objects(image, 100).labels, large)
    assert (gs.segment_objects(image, 10).labels[small >= 0] >= 0).all()


def test_masked_pixels_are_in_no_object(rng):
    image, truth = cells(rng)
    image[:, 95:], mask = 60_000, np.indices(image.shape)[1] < 95
    found = gs.segment_objects(image, mask=mask)
    assert (found.labels[:, 95:] == -1).all()
    assert found.count == len(np.unique(truth[mask])) - 1


@pytest.mark.parametrize(
    "options",
    [
        {"diameter": 1},
        {"diameter": 99},
        {"diameter": "big"},
        {"spacing": (1, 0)},
        {"polarity": "up"},
        {"channel": 1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gs.segment_objects(np.zeros((30, 40)), **options)


@PATHS
@settings(max_examples=8)
@given(grids())
def test_the_pyramid(name, grid):
    rng, shape, _ = grid
    image, flags = (
        rng.integers(MAX_VALUE, size=shape, dtype=np.int16),
        (*(rng.random(2) < 0.5).tolist(), True),
    )
    halved = image.astype(float)
    for axis in np.flatnonzero(flags):
        halved = ndimage.correlate1d(halved, np.array([1, 3, 3, 1]) / 8, axis, mode="nearest", origin=-1)
        halved = halved.take(range(0, shape[axis], 2), axis)
    levels = tuple(2 * flag for flag in flags)
    fine = ndimage.zoom(image * 1.0, np.exp2(levels), order=1, mode="nearest", grid_mode=True)
    ring = np.zeros((5, 5, 5), bool)
    ring[::4, 2, 2], ring[2, ::4, 2], ring[2, 2, ::4] = flags
    high, low = (
        f(image, footprint=ring, mode="nearest") for f in (ndimage.maximum_filter, ndimage.minimum_filter)
    )
    core = (slice(None), slice(None), slice(shape[2] // 3, None))
    responses = (np.array([image - high, low - image], int)[:, *core].reshape(2, -1) - 500).clip(0)
    with backends.use(name) as backend:
        given = backend.array(image)
        assert_array_equal(backend.host(halve(given, flags)), np.floor(halved + 0.5))
        assert_allclose(backend.host(upsample(given, levels, fine.shape)), fine, atol=1.5)
        sums = backend.host(measure_blobs(given, flags, 500, core))
    assert_array_equal(sums.T, [responses.sum(axis=1), (responses**2).sum(axis=1)])


@PATHS
@settings(max_examples=8)
@given(grids())
def test_erosion_and_ascent(name, grid):
    rng, shape, _ = grid
    height = rng.integers(6, size=shape, dtype=np.int16)
    height.flat[0] = 0
    with backends.use(name) as backend:
        squares = backend.array((height > 0) * np.int16(MAX_VALUE))
        for axis in range(3):
            squares = erode(squares, Erosion(axis, 40, 40, 1 << CURVATURE_BITS))
        assert_allclose(backend.host(squares), ndimage.distance_transform_edt(height) ** 2)
        lowest = backend.host(erode(backend.array(height), Erosion(2, 0, 2)))
        roots = backend.host(find_basins(backend.array(height), (slice(None), slice(None), slice(1, None))))
    assert_array_equal(lowest, ndimage.minimum_filter1d(height, 3, mode="nearest", origin=-1))
    ranks = height * np.int64(height.size) - np.arange(height.size).reshape(shape)
    steps = (
        -ndimage.maximum_filter(ranks, footprint=ndimage.generate_binary_structure(3, 1), mode="nearest")
        % height.size
    )
    stays = (height == 0) | (np.indices(shape)[2] == 0)
    wanted = np.where(stays, np.arange(height.size).reshape(shape), steps).ravel()
    for _ in range(8):
        wanted = wanted[wanted]
    assert_array_equal(roots.ravel(), wanted)
