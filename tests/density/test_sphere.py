"""`metric="haversine"`, against sums over great circles."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics.pairwise import haversine_distances

import gpushift as gs
from tests.density import oracle
from tests.density.oracle import assert_near_peak


def scatter(rng, latitude, longitude, spread, count):
    center = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    x, y, z = stats.vonmises_fisher(center, spread**-2).rvs(count, rng).T
    return np.c_[np.arcsin(z), np.arctan2(y, x)]


def exact(queries, points, angle, kernel="gaussian"):
    radii = np.sin(haversine_distances(queries.reshape(-1, 2), points) / 2) / np.sin(angle / 2)
    kappa = (2 * np.sin(angle / 2)) ** -2
    mass = oracle.mass(kernel, 2) / kappa * (-np.expm1(-2 * kappa) if kernel == "gaussian" else 1)
    return oracle.PROFILES[kernel](radii).mean(axis=1).reshape(queries.shape[:-1]) / mass


@pytest.mark.parametrize(
    ("place", "angle", "options"),
    [
        ((0.9, 0.2, 1e-3), 4e-4, {}),
        ((-0.3, np.pi, 0.1), 0.05, {}),
        ((1.5, 1, 0.2), 0.08, {}),
        ((0, 0, 2), 0.1, {}),
        ((0, 0, 0.5), 1.5, {}),
        ((0.5, 3, 0.3), 0.3, {"kernel": "biweight"}),
        ((0.5, 3, 0.3), 0.1, {"bounds": [(0, 1), (-3.1, 3)], "shape": (50, 301)}),
    ],
    ids=["a city", "the date line", "a pole", "the globe", "wide", "compact", "bounds"],
)
def test_the_grid_holds_the_exact_sums(rng, place, angle, options):
    points = scatter(rng, *place, 1500)
    density = gs.kde(points, angle, metric="haversine", **options)
    nodes = oracle.nodes(density.axes)[::7, ::7]
    assert_near_peak(density.values[::7, ::7], exact(nodes, points, angle, density.kernel), 0.01)
    assert_allclose(density(points[:30]), exact(points[:30], points, angle, density.kernel), rtol=0.03)
    drawn = density.sample(3000, 0)
    assert np.mean(density(drawn) >= density.levels(0.8)) == pytest.approx(0.8, abs=0.03)
    assert "bounds" in options or density.mass_outside < 2e-3


def test_every_backend(backend, rng):
    points = scatter(rng, 0.5, 3, 0.2, 1100)
    found, expected = (gs.kde(p, 0.2, metric="haversine", shape=40) for p in (backend.array(points), points))
    assert_near_peak(backend.host(found.values), expected.values, 1e-6)
    assert_allclose(backend.host(found.log([[-1, 0]])), np.log(exact(np.array([[-1.0, 0]]), points, 0.2)))
    assert_allclose(backend.host(found.sample(4, 0)), expected.sample(4, 0))


def test_a_group_on_the_date_line_is_one_mode_where_mean_shift_finds_it(rng):
    points = np.r_[
        scatter(rng, 0.3, np.pi, 0.05, 900), scatter(rng, -1, 0, 0.05, 400), scatter(rng, 1, 1.5, 0.05, 200)
    ]
    density = pickle.loads(pickle.dumps(gs.kde(points, metric="haversine")))
    assert 0.01 < density.bandwidth < 0.05
    centers = gs.mean_shift(points, density.bandwidth, kernel="gaussian", metric="haversine").centers[:3]
    assert haversine_distances(density.modes(), centers).diagonal().max() < 0.1 * density.bandwidth
    assert len(density.modes()) == 3


def test_large_data_is_kept_as_bins(rng):
    points = scatter(rng, 0.7, -3.1, 0.1, 140_000)
    density = gs.kde(points, 0.03, metric="haversine")
    assert len(pickle.dumps(density)) < points.nbytes / 2
    assert_allclose(density(points[:9]), exact(points[:9], points, 0.03), rtol=5e-3)


@pytest.mark.parametrize(
    ("points", "options", "cause"),
    [
        ([[52, 13], [48, 2]], {}, "numpy.radians"),
        ([[0, 0, 0]], {}, "3 columns"),
        ([[0, 0]], {"bandwidth": 50}, "6,371"),
        ([[0, 0]], {"bandwidth": [0.1, 0.2]}, "one number"),
        ([[0, 0]], {"bounds": (0, 50)}, "bounds"),
        ([[0, 0]], {"adaptive": True}, "adaptive"),
    ],
)
def test_bad_input_is_named(points, options, cause):
    with pytest.raises(ValueError, match=cause):
        gs.kde(points, **{"bandwidth": 0.1, **options}, metric="haversine")
