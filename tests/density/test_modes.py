"""Modes that are more than chance, and confidence bands."""

import numpy as np
import pytest
from scipy import ndimage, stats

import gpushift as gs
from gpushift.ops.watershed import find_basins


@pytest.mark.parametrize("law", ["standard_normal", "standard_exponential", "lognormal", "standard_cauchy"])
@pytest.mark.parametrize("count", [15, 1000, 30_000])
def test_a_unimodal_sample_has_one_mode(law, count):
    draws = (getattr(np.random.default_rng(seed), law)(size=count) for seed in range(20))
    assert sum(len(gs.kde(points).modes()) == 1 for points in draws) >= 19


def test_the_claw_has_five_and_the_level_decides_how_many_pass(rng):
    points = np.r_[rng.normal(size=2000), rng.normal(np.arange(2000) % 5 / 2 - 1, 0.1)]
    density = gs.kde(points)
    np.testing.assert_allclose(np.sort(density.modes()[:, 0]), [-1, -0.5, 0, 0.5, 1], atol=0.05)
    assert len(density.modes(significance=1e-100)) < 5 < len(density.modes(min_height=0))
    with pytest.raises(ValueError, match="significance"):
        density.modes(significance=5)


@pytest.mark.parametrize(
    ("dimensions", "count", "place", "bandwidth"),
    [(2, 90, 60, "auto"), (2, 20, 1e4, 0.3), (5, 15, 30, "auto")],
)
def test_a_small_far_group_is_a_mode(rng, dimensions, count, place, bandwidth):
    points = np.r_[rng.normal(size=(5000, dimensions)), rng.normal(place, 0.1, (count, dimensions))]
    density = gs.kde(rng.permutation(points), bandwidth)
    np.testing.assert_allclose(density.modes(), [[0] * dimensions, [place] * dimensions], atol=0.6)
    assert (density.mass_outside < 1e-3) == (count == 90)


def test_a_ring_has_one_mode_however_its_bumps_lie(rng):
    angles = rng.uniform(0, 2 * np.pi, 4000)
    density = gs.kde(np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.05, (4000, 2)), 0.06)
    assert len(density.modes()) == 1 < len(density.modes(0.5))


def test_one_heavy_row_is_a_mode_only_as_a_count(rng):
    points, weights = np.r_[rng.normal(size=1000), 9], np.r_[np.ones(1000), 30]
    assert [len(gs.kde(points, 0.3, weights=each).modes()) for each in (weights, weights / 7)] == [2, 1]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transform": "log"},
        {"boundary": "reflect"},
        {"kernel": "epanechnikov"},
        {"weights": np.linspace(0.1, 2, 500)},
    ],
)
def test_bands_have_the_width_of_the_sampling_noise(rng, options):
    options = {"bounds": (0.5, 2), "shape": 40, **options}
    fits = [gs.kde(rng.uniform(0.5, 2.5, 500), 0.15, **options) for _ in range(150)]
    low, high = np.mean([fit.confidence_band(0.9) for fit in fits[:10]], axis=0)
    spread = np.std([fit.values for fit in fits], axis=0)
    np.testing.assert_allclose((high - low) / 2, stats.norm.ppf(0.95) * spread, rtol=0.2)


@pytest.mark.parametrize("shape", [(60,), (15, 12), (6, 7, 8)])
@pytest.mark.parametrize("wraps", [False, True])
def test_basins_give_the_components_above_any_level(rng, shape, wraps):
    from scipy.sparse import coo_array, csgraph

    values = rng.random(shape)
    basins, flat = find_basins(values, [wraps] * len(shape), 0), values.ravel()
    tops = values == ndimage.maximum_filter(values, 3, mode="wrap" if wraps else "nearest")
    np.testing.assert_array_equal(basins.peaks, np.flatnonzero(tops))
    for level in () if wraps else (0.5, 0.8, 0.9):
        edges = basins.edges[flat[basins.saddles] > level]
        graph = coo_array((np.ones(len(edges)), edges.T), (len(basins.peaks),) * 2)
        found = csgraph.connected_components(graph)[0] - np.sum(flat[basins.peaks] <= level)
        assert found == ndimage.label(values > level, np.ones((3,) * len(shape)))[1]
