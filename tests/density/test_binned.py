"""A result owns what it needs, and large data stands in it as bins and outliers."""

import pickle
import weakref

import numpy as np
import pytest
from scipy import special, stats

import gpushift as gs
from gpushift.density import binned, dataset
from tests.density import oracle
from tests.density.oracle import assert_near_peak


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(dataset, "MAX_COPIED_NUMBERS", 500)


def exact_log(queries, points, width):
    squared = np.sum((np.array(queries)[:, None] - points) ** 2, axis=2) / width**2
    volume = len(points) * (2 * np.pi * width**2) ** (points.shape[1] / 2)
    return special.logsumexp(-squared / 2, axis=1) - np.log(volume)


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("count", [100, 6000])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "biweight", "bandwidth": 1.5, "bounds": (-1, 1)},
        {"bounds": (0, 2), "boundary": "reflect"},
        {"bounds": (2, 3), "bandwidth": 0.1},
        {"method": "exact"},
        {"adaptive": True, "bounds": (-2, 2)},
    ],
)
def test_a_result_outlives_its_arrays(rng, count, options):
    def answers(density):
        line = density.marginal(1)
        found = density.sample(9, 0), density.log([[0.5, 1], [30, 2]]), density.modes(), density.levels([0.9])
        return *found, density.mass_outside, line.values, line.cdf([-9, 0.3])

    points, weights = rng.normal(size=(count, 2)), rng.random(count)
    options = {"bandwidth": 0.6, "shape": 40, **options}
    expected = answers(gs.kde(points.copy(), weights=weights.copy(), **options))
    density = gs.kde(points, weights=weights, **options)
    points[1::2], weights[1::2], held = 7, 50, [weakref.ref(points), weakref.ref(weights)]
    del points, weights
    np.testing.assert_equal(answers(density), expected)
    assert [array() for array in held] == [None, None]


@pytest.mark.usefixtures("small_is_large")
def test_lone_points_and_outliers_are_kept_exactly(backend, rng):
    points = np.r_[rng.normal(0, 0.3, (30_000, 2)), [[2.51, 0.37], [-1.93, -2.18], [900, 5]]]
    density = gs.kde(backend.array(points), 0.4, bounds=(-1, 1), shape=15)
    queries = [[9.0, 1.0], [-200.0, -200.0], [900.3, 5.0]]
    assert isinstance(density._mixture.data, binned.BinnedData)
    np.testing.assert_allclose(backend.host(density.log(queries)), exact_log(queries, points, 0.4), rtol=1e-9)


@pytest.mark.parametrize("law", ["standard_normal", "random", "standard_cauchy"])
@pytest.mark.parametrize("dimensions", [1, 2])
def test_the_bins_of_large_data_give_its_tails_and_samples(rng, law, dimensions):
    points = getattr(rng, law)((300_000, dimensions))
    density = gs.kde(points, 0.2, bounds=(-1, 2))
    queries = np.outer([-1.5, -1.1, 2.5, 4, 6, 50], np.ones(dimensions))
    np.testing.assert_allclose(density.log(queries), exact_log(queries, points, 0.2), rtol=0.01)
    blurred = rng.normal(points[:20_000, 0], 0.2)
    assert stats.ks_2samp(density.sample(20_000)[:, 0], blurred).pvalue > 1e-3
    line = density.marginal(0)
    assert_near_peak(line.values[::50], oracle.exact(line.axes[0][::50], points[:, 0], 0.2), 5e-4)
    assert line.cdf(0.5) == pytest.approx(stats.norm.cdf(0.5, points[:, 0], 0.2).mean(), abs=1e-4)


@pytest.mark.filterwarnings("ignore:the grid is too coarse")
@pytest.mark.parametrize("options", [{"shape": 64}, {"shape": 64, "bounds": (2, 3)}, {"shape": 8}])
def test_a_result_is_smaller_than_large_data(rng, options):
    points = rng.normal(size=(400_000, 2))
    density = gs.kde(points, 0.2, **options)
    assert len(pickle.dumps(density)) < points.nbytes / 2
    assert_near_peak(density(points[:9]), oracle.exact(points[:9], points, 0.2), 1e-3)


@pytest.mark.filterwarnings("ignore:the grid is too coarse")
@pytest.mark.parametrize(
    ("kernel", "dimensions", "shape", "tolerance"),
    [("uniform", 1, 8, 0.015), ("uniform", 1, 100_000, 0.015), ("exponential", 2, 600, 0.02)],
)
def test_bins_stand_for_data_under_a_kinked_kernel_only_if_fine(rng, kernel, dimensions, shape, tolerance):
    points, queries = rng.normal(size=(300_000, dimensions)), rng.uniform(-1, 0, (40, dimensions))
    high = 400 if dimensions == 2 else shape / 25 + 2
    options = {"bandwidth": 0.4 if dimensions == 2 else 0.1, "kernel": kernel, "bounds": (0.1, high)}
    exact = gs.kde(points, method="exact", **options, shape=2)
    found = gs.kde(points, **options, shape=shape).log(queries)
    np.testing.assert_allclose(found, exact.log(queries), atol=tolerance)


def test_a_compact_kernel_on_bins_keeps_the_mass(rng):
    points = rng.uniform(-2, 2, (140_000, 2))
    line = gs.kde(points, 0.2, kernel="uniform").marginal(0)
    assert line.cdf(2.15) == pytest.approx(1, abs=1e-3)
    stream = gs.DensityAccumulator([(-3, 3)], 241).add(points[:, 0]).density(0.2, kernel="uniform")
    assert np.trapezoid(stream.values, stream.axes[0]) == pytest.approx(1, abs=1e-3)


def test_a_bandwidth_too_narrow_for_any_bins_keeps_the_points(rng):
    points = rng.normal(size=(140_000, 2))
    with pytest.warns(UserWarning, match="too coarse"):
        density = gs.kde(points, 1e-5, shape=20)
    np.testing.assert_allclose(density.log(points[:5]), exact_log(points[:5], points, 1e-5))


def test_a_marginal_of_large_data_comes_from_its_grid(rng):
    points = rng.normal(size=(140_000, 2))
    density = gs.kde(points, [0.2, 0.3])
    assert_near_peak(
        density.marginal(1).values[::9], oracle.exact(density.axes[1][::9], points[:, 1], 0.3), 1e-4
    )
    np.testing.assert_allclose(density.marginal([1, 0]).values, density.values.T)
    below = stats.norm.cdf(0.5, points[:, 0], 0.2).mean()
    np.testing.assert_allclose(density.marginal(0).cdf([-50, 0.5, 50]), [0, below, 1], atol=1e-5)
