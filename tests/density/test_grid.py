"""The grid that `kde` chooses, and what it leaves out."""

import numpy as np
import pytest

import gpushift as gs
from tests.density import oracle
from tests.density.oracle import assert_near_peak


def test_a_clump_among_many_outliers_gets_a_grid_of_its_own_size(rng):
    points = rng.normal(size=(200_000, 2)) * np.where(np.arange(200_000) % 10, 1e-3, 1)[:, None]
    density = gs.kde(points, transform=None)
    assert density.values.size < 2**22
    assert density.mass_outside == pytest.approx(0.1, abs=0.005)
    assert_near_peak(density(points[1:9]), oracle.exact(points[1:9], points, density.bandwidth), 2e-3)


def test_outliers_do_not_stretch_the_map(rng):
    points = rng.normal([500_000, 5_400_000], [800, 300], (200_000, 2))
    clean = gs.kde(points)
    points[:10] = 0
    density = gs.kde(points)
    assert density.axes[0][0] > 490_000
    assert density.mass_outside == pytest.approx(10 / 200_000, rel=0.01)
    np.testing.assert_allclose(density.bandwidth, clean.bandwidth, rtol=0.01)
    assert density([0, 0]) == pytest.approx(10 / 200_000 / (2 * np.pi * np.prod(density.bandwidth)))
    some = points[10:30]
    assert_near_peak(density(some), oracle.exact(some, points, density.bandwidth), 1e-3)


@pytest.mark.parametrize(("far", "outside"), [(0, 0), (9, 0), (-15, 0), (1e4, 1 / 200_000)])
def test_the_grid_of_a_large_sample_holds_rare_points_but_not_outliers(rng, far, outside):
    points = rng.normal(size=200_000)
    points[77] = far
    density = gs.kde(points)
    assert density.mass_outside == pytest.approx(outside, abs=1e-8)
    assert density.bandwidth == pytest.approx(1.06 * 200_000**-0.2, rel=0.05)
    assert_near_peak(
        density.values[::40], oracle.exact(density.axes[0][::40], points, density.bandwidth), 1e-4
    )


def test_an_outlier_among_few_and_a_heavy_point_among_many(rng):
    assert gs.kde(np.r_[rng.normal(size=40), -9999]).mass_outside == pytest.approx(1 / 41, rel=0.01)
    points, weights = rng.normal(size=50_000), np.ones(50_000)
    points[123], weights[123] = 40, 25_000
    assert gs.kde(points, 0.2, weights=weights).modes()[0] == pytest.approx(40, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"kernel": "epanechnikov"}, {"method": "box"}])
def test_a_coarse_grid_warns_and_keeps_the_mass(rng, options):
    points = rng.uniform(-1, 1, (50, 2))
    with pytest.warns(UserWarning, match="too coarse") as caught:
        density = gs.kde(points, 1e-4, shape=20, bounds=(-2, 2), **options)
    assert caught[0].filename == __file__
    assert oracle.integral(density.values, density.axes) == pytest.approx(1)
    np.testing.assert_allclose(density(points), oracle.exact(points, points, 1e-4, kernel=density.kernel))


@pytest.mark.parametrize("law", ["standard_normal", "lognormal", "standard_cauchy"])
@pytest.mark.parametrize("dimensions", [1, 2])
def test_the_automatic_grid_resolves_the_bandwidth(rng, law, dimensions):
    points = getattr(rng, law)(size=(60_000, dimensions))
    density = gs.kde(points, transform=None)
    assert all(
        axis[1] - axis[0] <= h / 2
        for axis, h in zip(density.axes, np.atleast_1d(density.bandwidth), strict=True)
    )
    assert density.mass_outside < (0.05 if "cauchy" in law else 1e-3)
    assert_near_peak(density(points[:20]), oracle.exact(points[:20], points, density.bandwidth), 5e-3)
