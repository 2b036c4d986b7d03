"""`mean_shift` on Dask arrays gives the in-memory clusters, with lazy labels."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpushift as gs
from tests.distributed.helpers import counted

COUNT = 30_000
CHUNKS = ((4_000, 0, 1, 11_999, 5_000, 9_000), 1)


@pytest.fixture
def points(rng):
    """Sorted by blob, so that no chunk is like the whole."""
    return rng.normal(size=(COUNT, 2)) + np.repeat(
        [[1, 9], [12, 1], [12, 12]], [5_000, 15_000, 10_000], axis=0
    )


def assert_same(found, expected):
    assert isinstance(found.labels, da.Array)
    assert_allclose(found.bandwidth, expected.bandwidth)
    assert_allclose(found.centers, expected.centers, atol=1e-5, strict=True)
    assert_array_equal(found.sizes, expected.sizes, strict=True)
    assert_array_equal(found.labels.compute(), expected.labels, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bandwidth": [1.0, 1.5], "kernel": "gaussian", "labels": "nearest", "min_size": 6_000},
        {"bandwidth": 0.25, "metric": "cosine"},
    ],
)
def test_the_clusters(points, options):
    assert_same(gs.mean_shift(da.from_array(points, CHUNKS), **options), gs.mean_shift(points, **options))


def test_points_that_do_not_fit_are_never_gathered(points, monkeypatch):
    monkeypatch.setattr("gpushift.distributed.source._MAX_NUMBERS_IN_MEMORY", 0)
    monkeypatch.setattr("gpushift.distributed.source.MAX_GATHERED_NUMBERS", 2 * 20_000)
    lazy = da.from_array(points + 1.7e9, CHUNKS)
    found = gs.mean_shift(lazy, 3.0)
    assert found.sizes.tolist() == [15_000, 10_000, 5_000]
    assert_allclose(found.centers - 1.7e9, [[12, 1], [12, 12], [1, 9]], atol=0.05)
    with pytest.raises(ValueError, match="seeds='all' needs all 30,000 points"):
        gs.mean_shift(lazy, 3.0, seeds="all")


def test_lazy_weights_and_masks(points, rng):
    weights, mask = rng.random(COUNT) * np.where(points[:, 0] < 6, 9, 1), np.arange(COUNT) < 21_000
    weights[4_001:16_000] = 0
    points[~mask] = np.nan
    lazy = {"weights": da.from_array(weights, 7_000), "mask": da.from_array(mask, 11_000)}
    found = gs.mean_shift(da.from_array(points, CHUNKS), 3.0, **lazy)
    assert_same(found, gs.mean_shift(points, 3.0, weights=weights, mask=mask))
    assert found.sizes.tolist() == [5_000, 15_000, 1_000]


def test_the_sample_is_the_in_memory_one(points, rng):
    weights, masked = rng.random(COUNT), np.ma.masked_less(points, -1)
    assert_same(
        gs.mean_shift(da.from_array(points, CHUNKS), weights=weights), gs.mean_shift(points, weights=weights)
    )
    assert_same(gs.mean_shift(da.from_array(masked, CHUNKS)), gs.mean_shift(masked))


def test_an_image_of_embeddings(rng):
    image = rng.normal(0, 0.1, (8, 120, 100)) + (np.arange(100) > 30)
    mask = rng.random((120, 100)) > 0.1
    found = gs.mean_shift(da.from_array(image, (3, 50, 40)), 1.0, mask=da.from_array(mask, 64))
    assert_same(found, gs.mean_shift(image, 1.0, mask=mask))


def test_a_mask_that_hides_everything(rng):
    image, mask = rng.random((8, 12, 10)), np.zeros((12, 10), bool)
    found = gs.mean_shift(lazy := da.from_array(image, 5), mask=mask)
    assert_same(found, gs.mean_shift(image, mask=mask))
    assert found.memberships(lazy).compute().shape == (12, 10, 0)


def test_labels_and_predictions_wait_to_be_asked_for(points):
    lazy, reads = counted(da.from_array(points, (10_000, 2)))
    found, mask = gs.mean_shift(lazy, 3.0), np.arange(COUNT) >= 12_000
    reads.clear()
    labels, shares = found.predict(lazy, mask=mask), found.memberships(lazy[::20], mask=mask[::20])
    assert not reads
    assert_array_equal(labels.compute(), found.predict(points, mask=mask), strict=True)
    assert_allclose(shares.compute(), found.memberships(points[::20], mask=mask[::20]), strict=True)


def test_errors_name_the_first_bad_row(points):
    points[17_000] = 0
    with pytest.raises(ValueError, match="row 17000 of points"):
        gs.mean_shift(da.from_array(points, CHUNKS), metric="cosine")
    with pytest.raises(ValueError, match="weights are all zero"):
        gs.mean_shift(da.from_array(points, CHUNKS), weights=np.zeros(COUNT))
    points[[9_000, 25_000]] = np.inf
    with pytest.raises(ValueError, match="row 9000 is"):
        gs.mean_shift(da.from_array(points, CHUNKS))


def test_a_masked_weight_masks_its_row(points):
    weights = np.ma.array(np.ones(COUNT), mask=np.arange(COUNT) >= 29_000)
    expected = gs.mean_shift(points, 3.0, weights=weights)
    assert_array_equal(expected.labels, gs.mean_shift(points, 3.0, mask=~weights.mask).labels)
    assert_same(gs.mean_shift(da.from_array(points, CHUNKS), 3.0, weights=weights), expected)


def test_a_fit_in_memory_predicts_lazily(points):
    (lazy, reads), found = counted(da.from_array(points, (10_000, 2))), gs.mean_shift(points[::30], 3.0)
    labels = found.predict(lazy)
    assert not reads
    assert_array_equal(labels.compute(), found.predict(points))
