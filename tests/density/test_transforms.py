"""The default estimate on skewed, bounded and tilted data, and transforms that are asked for."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import gpushift as gs
from gpushift.ops.transform import Shear, TransformParams, transform_points
from tests.backends import ONE_PER_PATH, on
from tests.density import oracle
from tests.density.oracle import FAITHFUL, assert_near_peak

LAWS = {
    "lognormal": stats.lognorm(2),
    "exponential": stats.expon(100),
    "cauchy": stats.cauchy(5, 0.01),
    "uniform": stats.uniform(5, 4),
    "left tail": stats.weibull_max(0.7, 50),
}


@pytest.mark.parametrize("name", LAWS)
def test_new_points_are_predicted_almost_as_by_the_truth(rng, name):
    law = LAWS[name]
    density, new = gs.kde(law.rvs(4000, rng)), law.rvs(4000, rng)
    # One Cauchy draw in this many lies far beyond all the others, where a kernel's tail is much too low.
    assert density.log(new).mean() > law.logpdf(new).mean() - (0.2 if name == "cauchy" else 0.04)
    assert np.mean(density(new) >= density.levels(0.95)) == pytest.approx(0.95, abs=0.02)
    assert oracle.integral(density.values, density.axes) == pytest.approx(1, abs=5e-3)
    assert_allclose(density.cdf(new), law.cdf(new), atol=0.025)
    assert stats.kstest(density.sample(2000, 0), density.cdf).pvalue > 1e-3


def test_normal_data_and_named_selectors_keep_the_plain_estimate(rng):
    points = rng.normal(size=(3000, 2))
    assert gs.kde(points).transform is None
    assert_allclose(gs.kde(points).bandwidth, gs.select_bandwidth(points))
    assert [gs.kde(np.exp(points), name).transform for name in (0.5, "isj")] == [None, None]


def test_rainfall_has_no_mass_below_zero(rng):
    density = gs.kde((rng.gamma(0.7, 8, 1500) * (rng.random(1500) < 0.4)).round(1))
    assert (density.axes[0][0], density.cdf(0.0), density.transform[0].low) == (0, 0, 0)
    assert density.sample(1000).min() >= 0
    assert -np.inf < density.log(-0.01) < density.log(0.0) - 10
    assert "edge at 0" in repr(density)


def test_the_logarithm_is_the_estimate_of_the_logarithms(rng):
    points, at = rng.lognormal(size=(300, 2)), rng.lognormal(size=(20, 2))
    density = gs.kde(points, 0.3, transform=["log", None])
    logged = [np.c_[np.log(each[:, 0]), each[:, 1]] for each in (at, points)]
    assert_allclose(density(at), oracle.exact(*logged, 0.3) / at[:, 0])
    assert density([[0, 1], [-1, 1]]).tolist() == [0, 0]
    assert_allclose(
        density.marginal(0)(at[:, 0]), oracle.exact(logged[0][:, 0], logged[1][:, 0], 0.3) / at[:, 0]
    )
    assert gs.kde([1.0], 0.5, transform="log").modes()[0, 0] == pytest.approx(np.exp(-0.25), rel=1e-3)
    with pytest.raises(ValueError, match="above 0"):
        gs.kde(points - 1, transform="log")
    with pytest.raises(ValueError, match="'asinh'"):
        gs.kde(points, transform="sqrt")


@given(dimensions=st.integers(1, 2), power=st.floats(0.5, 2), seed=st.integers(0, 99))
def test_what_was_chosen_gives_the_same_estimate_again(dimensions, power, seed):
    points = np.random.default_rng(seed).exponential(size=(300, dimensions)) ** power
    density = gs.kde(points)
    again = gs.kde(points, density.bandwidth, transform=density.transform)
    assert_allclose(again.log(points[:20]), density.log(points[:20]), atol=5e-3)


def test_a_shape_gives_even_nodes_that_keep_the_mass(rng):
    points = rng.lognormal(size=5000)
    free, fine = gs.kde(points), gs.kde(points, bounds=(-1, 5), shape=3001)
    assert_allclose(fine.axes[0], np.linspace(-1, 5, 3001))
    assert_near_peak(fine.values, free(fine.axes[0]), 1e-3)
    assert fine.mass_outside == pytest.approx(1 - free.cdf(5.0), abs=1e-4)
    with pytest.warns(UserWarning, match="too coarse"):
        assert np.trapezoid((coarse := free.regrid(20)).values, coarse.axes[0]) == pytest.approx(1, abs=5e-3)


@pytest.mark.parametrize("correlation", [0.99, 0.999])
def test_a_tilted_cloud_gets_a_region_of_its_own_size(rng, correlation):
    points = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 2000) * [1, 100]
    density = gs.kde(points)
    ((line,),) = density.contours([0.95])
    area = abs(line[:-1, 0] @ line[1:, 1] - line[1:, 0] @ line[:-1, 1]) / 2
    assert 0.95 < area / (100 * np.pi * stats.chi2.ppf(0.95, 2) * (1 - correlation**2) ** 0.5) < 1.2
    assert_allclose(density(points[:9]), oracle.exact(points[:9], points, density.bandwidth), rtol=5e-3)
    across = oracle.exact([0, 90], points[:, 1], density.bandwidth[1, 1] ** 0.5)
    assert_allclose(density.marginal(1)([0, 90]), across, rtol=5e-3)


def test_a_thin_curve_has_one_mode_and_one_outline(rng):
    x = rng.exponential(size=5000)
    density = gs.kde(np.c_[x, np.log(x) + rng.normal(0, 0.05, 5000)])
    assert (len(density.modes()), len(density.contours([0.95])[0])) == (1, 1)


def test_transforms_in_many_dimensions(rng):
    points = rng.lognormal(size=(1000, 4))
    density = gs.kde(points, 0.5, transform="log")
    mode, steps = density.modes()[0], np.r_[np.eye(4), -np.eye(4)] * 0.01
    assert density(mode) > density(mode + steps).max()
    assert (
        gs.kde(points).log(points[:200] * 1.1).mean()
        > gs.kde(points, "isj").log(points[:200] * 1.1).mean() - 0.5
    )


@pytest.mark.parametrize("count", [900, 60_000])
@pytest.mark.parametrize("method", ["auto", "silverman", "sj"])
def test_counts_give_the_result_of_the_repeated_rows(rng, count, method):
    ages, counts = np.unique(rng.gamma(4, 9, count).round(), return_counts=True)
    found, expected = gs.kde(ages, method, weights=counts), gs.kde(ages.repeat(counts), method)
    assert found.bandwidth == pytest.approx(expected.bandwidth, rel=1e-6)
    assert_near_peak(found(ages), expected(ages), 2e-3)
    assert_allclose(found.modes(), expected.modes(), atol=0.1)


def test_a_stream_is_transformed_too(rng):
    points, stream = rng.lognormal(0, 1, 30_000), gs.DensityAccumulator((0, 20))
    for chunk in np.split(points, 3):
        stream.add(chunk)
    density = stream.density()
    assert (density.transform[0].name, len(density.modes())) == ("asinh", 1)
    assert_near_peak(density.values, stats.lognorm.pdf(density.axes[0], 1), 0.1)


def test_every_backend_makes_the_same_choice(backend, rng):
    points = np.exp(rng.normal(size=(600, 2)) @ [[1, 1], [0, 0.25]])
    found, expected = (
        gs.kde(backend.array(points), shape=24, bounds=(1, 1.2)),
        gs.kde(points, shape=24, bounds=(1, 1.2)),
    )
    assert np.ndim(expected.bandwidth) == 2
    assert_allclose(backend.host(found.values), expected.values, rtol=1e-4)
    assert_allclose(backend.host(found.modes()), expected.modes(), rtol=1e-3)
    assert_allclose(backend.host(found.sample(5, 0)), expected.sample(5, 0), rtol=1e-4)
    assert_allclose(backend.host(found.confidence_band()[1]), expected.confidence_band()[1], rtol=1e-4)


def test_gradients_pass_through_a_transform(rng):
    points = torch.tensor(rng.lognormal(size=20), requires_grad=True)
    chosen = gs.kde(points, transform="asinh").transform
    assert torch.autograd.gradcheck(lambda x: gs.kde(x, 0.4, transform=chosen).log([0.5, 3.0]), points)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize(
    ("dtype", "count", "tolerance"), [("float64", 37, 1e-13), ("float32", 2**16 + 5, 2e-6)]
)
def test_the_op(backend, rng, dtype, count, tolerance):
    points = (rng.standard_cauchy((count, 3)).clip(-1e4, 1e4) * [1, 0.01, 1] + [1000, 0, 0]).astype(dtype)
    slopes = ((0, 0, 0), (0, 0, 0), (0.5, 0, 0))
    params = TransformParams((1000.1, 0, -2), (0.3, np.inf, 7), Shear(slopes, (1, 0, 0)))
    x, y, z = points.astype(float).T
    u = 0.3 * np.arcsinh((x - 1000.1) / 0.3)
    expected = np.c_[u, y, 7 * np.arcsinh((z + 2) / 7) + 0.5 * (u - 1)]
    found = backend.host(transform_points(backend.array(points), params))
    assert_allclose(found, expected, tolerance, tolerance)


def test_old_faithful_keeps_its_two_modes():
    assert [len(gs.kde(points).modes()) for points in (FAITHFUL, *FAITHFUL.T)] == [2, 2, 2]


def test_probabilities_that_pile_up_at_both_ends_are_no_field_of_needles(rng):
    known, new = np.split(1 / (1 + np.exp(rng.normal(0, 5, 3500))), [500])
    density = gs.kde(known)
    assert np.mean(density(new) >= density.levels(0.95)) > 0.88
    assert density.log(new).mean() > 0.5


def test_the_marginals_of_a_thin_tilted_cloud_resolve_their_kernels(rng):
    density = gs.kde(rng.normal(rng.integers(0, 5, (20_000, 1)), 0.1) + rng.normal(0, 0.01, (20_000, 3)))
    assert density.bandwidth.ndim == 2
    assert np.diff(density.marginal(0).axes[0]).max() < density.bandwidth[0, 0] ** 0.5 / 2


@pytest.mark.filterwarnings("ignore:the grid is too coarse")
def test_averages_over_empty_cells_are_not_negative(rng):
    points = np.r_[rng.normal(0, 1, 500), rng.normal(300, 1, 300), rng.normal(700, 1, 300)]
    assert gs.kde(points, 0.2).regrid(127).values.min() >= 0
