"""`kde` and `select_bandwidth` on Dask arrays give the in-memory result."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gpushift as gs
from tests.distributed.helpers import counted, unreadable

COUNT = 60_000
CHUNKS = ((7_000, 0, 1, 22_999, 5_000, 5_000, 20_000), 1)


@pytest.fixture
def points(rng):
    """Sorted, so that no chunk is like the whole."""
    blobs = rng.normal(size=(COUNT, 2)) + 6 * (rng.random((COUNT, 1)) < 0.3)
    return blobs[np.argsort(blobs[:, 0])]


def assert_same(found, expected):
    assert_allclose(found.bandwidth, expected.bandwidth, rtol=1e-8)
    assert_allclose(np.concatenate(found.axes), np.concatenate(expected.axes), atol=1e-8)
    assert_allclose(found.values, expected.values, atol=1e-7 * expected.values.max(), strict=True)
    assert found.mass_outside == pytest.approx(expected.mass_outside, abs=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bandwidth": 0.3, "bounds": (-1, 7), "shape": 90},
        {"bandwidth": "plugin", "kernel": "biweight"},
        {"bandwidth": 0.4, "bounds": (0, 5), "boundary": ("reflect", "periodic")},
        {"bandwidth": 0.4, "method": "box"},
        {"bandwidth": 4.0, "method": "exact", "shape": 8, "bounds": (0, 5)},
    ],
)
def test_the_estimate(points, options):
    assert_same(gs.kde(da.from_array(points, CHUNKS), **options), gs.kde(points, **options))


@pytest.mark.parametrize("method", ["scott", "sj", "isj", "lscv", "plugin"])
def test_selectors(points, method):
    for data, chunks in ((points, CHUNKS), (points[:, 1], 9000), (points[::500], 50)):
        found = gs.select_bandwidth(da.from_array(data, chunks), method)
        assert_allclose(found, gs.select_bandwidth(data, method), rtol=1e-7, strict=True)


@pytest.mark.parametrize("unit", [1, 1e-200])
def test_weights_with_a_chunk_of_zeros(points, rng, unit):
    weights = rng.random(COUNT) * unit
    weights[:7000] = 0
    found = gs.kde(da.from_array(points, CHUNKS), weights=da.from_array(weights, 11_000))
    assert_same(found, gs.kde(points, weights=weights))


def test_one_heavy_point_is_not_missed(points):
    points[31_234], weights = 30, np.ones(COUNT)
    weights[31_234] = COUNT
    found = gs.kde(da.from_array(points, CHUNKS), 0.5, weights=weights)
    assert_allclose(found.modes()[0], [30, 30], atol=0.01)


def test_rounded_points_are_binned_as_smoothly_as_in_memory(points):
    points = points.round()
    assert_same(gs.kde(da.from_array(points, CHUNKS), 0.3), gs.kde(points, 0.3))


def test_masked_rows(points):
    masked = np.ma.masked_less(points, -0.8)
    assert_same(gs.kde(da.from_array(masked, CHUNKS)), gs.kde(masked))
    assert_same(gs.kde(da.from_array(masked, CHUNKS, meta=points[:0])), gs.kde(masked))


def test_few_points_unknown_chunks_and_adaptive_kernels(points):
    lazy = da.from_array(points, CHUNKS)
    assert_same(gs.kde(lazy[lazy[:, 0] > 8]), gs.kde(points[points[:, 0] > 8]))
    assert_same(gs.kde(lazy[:, 0], 0.3, adaptive=True), gs.kde(points[:, 0], 0.3, adaptive=True))


def test_the_result_reads_the_chunks_for_exact_values(points, rng, monkeypatch):
    monkeypatch.setattr("gpushift.distributed.source.MAX_GATHERED_NUMBERS", 100)
    weights = rng.random(COUNT) * (points[:, 0] > -0.5)
    found, expected = (gs.kde(p, 0.4, weights=weights) for p in (da.from_array(points, CHUNKS), points))
    assert_allclose(found.log([[0, 0], [40, -9]]), expected.log([[0, 0], [40, -9]]))
    assert_allclose(found.modes(), expected.modes(), atol=1e-5)
    marginal = found.marginal(0)
    assert_allclose(marginal.cdf([-9, 1, 5, 20]), expected.marginal(0).cdf([-9, 1, 5, 20]), atol=1e-9)
    assert stats.kstest(found.sample(4000, 0)[:2000, 0], marginal.cdf).pvalue > 0.01


@pytest.mark.parametrize(("options", "passes"), [({}, 4), ({"bandwidth": 0.3, "bounds": (-1, 7)}, 3)])
def test_the_data_is_read_only_a_few_times(points, options, passes):
    lazy, reads = counted(da.from_array(points, (10_000, 2)))
    gs.kde(lazy, **options)
    assert 6 <= len(reads) <= 6 * passes


def test_errors_name_the_first_bad_row(points):
    weights = np.ones(COUNT)
    weights[[33_000, 59_000]] = -1
    with pytest.raises(ValueError, match="row 33000 has -1"):
        gs.kde(da.from_array(points, CHUNKS), weights=weights)
    with pytest.raises(ValueError, match="all zero"):
        gs.kde(da.from_array(points, CHUNKS), weights=weights * 0)
    points[[8_000, 50_000]] = np.nan
    with pytest.raises(ValueError, match="row 8000 is"):
        gs.kde(da.from_array(points, CHUNKS), 0.3, bounds=(0, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": np.ones(3)}, "one number for each"),
        ({"kernel": "box"}, "kernel"),
        ({"adaptive": True}, "limit"),
    ],
)
def test_bad_requests_are_refused_before_any_work(options, message):
    with pytest.raises(ValueError, match=message):
        gs.kde(unreadable((10**9, 2), (10**7, 2), float), **options)


@pytest.mark.parametrize("kind", ["skewed", "tilted", "counts", "sphere"])
def test_the_automatic_choice(points, rng, kind):
    points, options = np.exp(points / 3), {}
    if kind == "tilted":
        points = rng.normal(size=(COUNT, 2)) @ [[1, 1], [0, 0.2]]
    elif kind == "counts":
        points, options = points.round(1), {"weights": rng.integers(0, 4, COUNT)}
    elif kind == "sphere":
        points, options = np.log(points) / 4, {"metric": "haversine"}
    found, expected = gs.kde(da.from_array(points, CHUNKS), **options), gs.kde(points, **options)
    assert (found.transform is not None) == (kind in ("skewed", "counts"))
    assert_same(found, expected)
    assert_allclose(found.modes(), expected.modes(), atol=1e-4)
    if kind == "tilted":
        assert_allclose(found.marginal(1)(1.0), expected.marginal(1)(1.0), rtol=5e-3)
