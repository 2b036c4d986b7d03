import json

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import gpushift as gs
from gpushift.density.selectors.select import METHODS
from tests.density.oracle import COLUMNS, DATA, FAITHFUL, R

IN_R = {
    "silverman": ("bw.nrd0", 1e-9),
    "scott": ("bw.nrd", 1e-9),
    "sj": ("SJ_ste_fine", 1e-3),
    "lscv": ("ucv_fine", 2e-3),
    "plugin": ("dpik_fine", 5e-3),
}


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("method", IN_R)
def test_selectors_match_r(column, method):
    name, tolerance = IN_R[method]
    assert gs.select_bandwidth(COLUMNS[column], method) == pytest.approx(
        R["bandwidth_1d"][column][name], rel=tolerance
    )


HPI = json.loads((DATA / "hpi.json").read_text()) | {"faithful": {"points": FAITHFUL, "Hpi": R["Hpi"]}}


@pytest.mark.parametrize("name", HPI)
def test_the_plugin_matrix_is_that_of_ks_in_every_direction(name):
    found = gs.select_bandwidth(HPI[name]["points"], "plugin")
    np.testing.assert_allclose(np.sqrt(linalg.eigvalsh(found, HPI[name]["Hpi"])), 1, atol=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_every_backend_agrees(backend, rng, method):
    points, weights = rng.gamma(4, size=(9000 if method == "scott" else 300, 2)), rng.random(9000)
    weights = weights[: len(points)]
    found = gs.select_bandwidth(backend.array(points), method, weights=backend.array(weights))
    np.testing.assert_allclose(
        backend.host(found), gs.select_bandwidth(points, method, weights=weights), rtol=1e-4
    )


@pytest.mark.parametrize("ties", [False, True])
def test_rules_are_exact_on_large_data(rng, ties):
    points = 1.7e9 + rng.standard_t(3, 300_000).round(1 if ties else 9)
    expected = 0.9 * min(points.std(ddof=1), stats.iqr(points) / 1.34) * len(points) ** -0.2
    assert gs.select_bandwidth(points, "silverman") == pytest.approx(expected, rel=1e-6)
    assert gs.select_bandwidth(points, "silverman", weights=np.full(len(points), 0.3)) == pytest.approx(
        expected, rel=1e-6
    )
    flat = rng.random(20_000)
    assert gs.select_bandwidth(flat, "scott") == pytest.approx(1.06 * flat.std(ddof=1) * 20_000**-0.2)


@pytest.mark.parametrize("method", METHODS)
def test_weights_count(rng, method):
    points = rng.normal(size=500)
    padded, weights = np.r_[points, rng.normal(9, 30, 200)], np.r_[np.full(500, 0.7), np.zeros(200)]
    assert gs.select_bandwidth(padded, method, weights=weights) == pytest.approx(
        gs.select_bandwidth(points, method)
    )
    wide = rng.uniform(-5, 5, 40_000)  # Importance weights turn these into a standard normal.
    weights = stats.norm.pdf(wide)
    best = 1.06 * (weights.sum() ** 2 / np.sum(weights**2)) ** -0.2
    assert 0.6 < gs.select_bandwidth(wide, method, weights=weights) / best < 1.2


@pytest.mark.parametrize("method", ["isj", "sj", "plugin"])
@pytest.mark.parametrize("dimensions", [1, 2, 3, 5])
def test_normal_data_gets_the_known_optimum(rng, method, dimensions):
    scales = np.array([1, 1e3, 1e-2, 5, 1][:dimensions])
    found = gs.select_bandwidth(rng.normal(size=(20_000, dimensions)) * scales, method)
    found = np.sqrt(np.diag(found)) if np.ndim(found) == 2 else found
    best = scales * (4 / (dimensions + 2) / 20_000) ** (1 / (dimensions + 4))
    np.testing.assert_allclose(
        found, best, rtol=0.2 if method == "plugin" else 0.15
    )  # ks's 3-D pilot is narrow.


@pytest.mark.parametrize("dimensions", [1, 2])
def test_auto_sees_narrow_clusters_far_apart(rng, dimensions):
    points = rng.normal(size=(30_000, dimensions))
    points[:, 0] += 150 * rng.integers(3, size=30_000)
    best = (4 / (dimensions + 2) / 10_000) ** (1 / (dimensions + 4))
    np.testing.assert_allclose(gs.select_bandwidth(points), best, rtol=0.12)


def test_cross_validation_in_two_dimensions_minimises_its_score(rng):
    points = np.r_[rng.normal(0, 1, (150, 2)), rng.normal(3, 0.5, (150, 2))]
    found = gs.select_bandwidth(points, "lscv")
    squared = np.sum(((points[:, None] - points) / found) ** 2, axis=2)

    def score(c):
        return (np.exp(-squared / 4 / c**2).sum() / 2 - 2 * (np.exp(-squared / 2 / c**2).sum() - 300)) / c**2

    assert optimize.minimize_scalar(score, bounds=(0.3, 3)).x == pytest.approx(1, abs=0.03)


def test_other_kernels_get_the_equivalent_bandwidth():
    ratio = gs.kde(COLUMNS["precip"], kernel="epanechnikov").bandwidth / gs.kde(COLUMNS["precip"]).bandwidth
    assert ratio == pytest.approx(2.214, abs=1e-3)


AWKWARD = {
    "whole numbers": lambda rng: rng.normal(50, 10, 200_000).round(),
    "few whole numbers": lambda rng: rng.normal(50, 10, 300).round(),
    "counts": lambda rng: rng.poisson(3, 50_000),
    "tenths": lambda rng: rng.normal(size=50_000).round(1),
    "whole pairs": lambda rng: rng.normal(50, [3, 10], (50_000, 2)).round(),
    "repeated rows": lambda rng: np.repeat(rng.normal(size=2000), 20),
    "repeated pairs": lambda rng: np.repeat(rng.normal(size=(1000, 2)), 20, axis=0),
    "no interquartile range": lambda rng: np.r_[np.zeros(8000), rng.normal(size=2000)],
    "heaped": lambda rng: np.r_[rng.normal(50, 10, 20_000), rng.normal(50, 10, 10_000).round()],
    "a tilted line": lambda rng: rng.normal(size=(3000, 1)) * [1, -2],
    "a level line": lambda rng: rng.normal(size=(3000, 1)) * [1, 0] + 4,
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("method", ["auto", "sj", "lscv", "plugin"])
def test_awkward_data_gives_no_comb(rng, name, method):
    points = AWKWARD[name](rng)
    density = gs.kde(points, method)
    width = (
        np.sqrt(density.bandwidth[0, 0])
        if np.ndim(density.bandwidth) == 2
        else np.ravel(density.bandwidth)[0]
    )
    assert 0.05 < width / points.reshape(len(points), -1)[:, 0].std() < 0.8
    assert len(density.modes(min_height=0.2)) <= 3


def test_two_categories_and_an_atom_stay_apart_from_the_rest(rng):
    assert gs.kde(rng.random(5000) < 0.3).modes().round(1).tolist() == [[0], [1]]
    assert gs.select_bandwidth(np.r_[np.zeros(7000), rng.normal(5, 1, 3000)]) == pytest.approx(0.21, rel=0.15)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "points", [[0, 1], [1, 1, 1, 1, 2], [[0, 0], [1, 5]], [[0, 0, 1], [1, 5, 2], [3, 1, 0]]]
)
def test_tiny_samples(method, points):
    density = gs.kde(points, method)
    assert 0.01 < np.ravel(density.bandwidth)[0] < 5
    assert density.mass_outside < 1e-3


CURVES = {
    "circle": lambda t: np.c_[np.cos(t), np.sin(t)],
    "track": lambda t: np.c_[5e5 + 1000 * t * np.cos(t), 5.4e6 + 1000 * np.sin(2 * t) + 300 * t],
    "helix": lambda t: np.c_[np.cos(2 * t), np.sin(2 * t), t],
}


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("count", [500, 20_000])
def test_a_curve_is_not_broken_into_beads(rng, name, count):
    curve = CURVES[name]
    density = gs.kde(curve(rng.uniform(0, 6, count)))
    along = curve(np.linspace(0.3, 5.7, 100))
    expected = gs.kde(curve(np.linspace(0, 6, 1000)), density.bandwidth, transform=density.transform)(along)
    assert np.std(density(along) / expected) < count**-0.25 * 1.5
    assert len(density.modes()) < 30


def test_a_thick_ring_and_scattered_towns_keep_their_detail(rng):
    ring = CURVES["circle"](rng.uniform(0, 2 * np.pi, 5000)) + rng.normal(0, 0.03, (5000, 2))
    assert gs.select_bandwidth(ring).max() < 0.03
    towns = rng.uniform(0, 300, (40, 2)).repeat(100, axis=0) + rng.normal(size=(4000, 2))
    assert gs.select_bandwidth(towns).max() < 1


@pytest.mark.parametrize("method", ["auto", "silverman"])
@pytest.mark.parametrize("share", [0.85, 0.95, 0.97])
def test_one_heavy_point_does_not_shrink_the_bandwidth_to_nothing(rng, method, share):
    weights = np.r_[share, np.full(299, (1 - share) / 299)]
    density = gs.kde(rng.normal(size=300), method, weights=weights)
    assert 0.1 < density.bandwidth < 2
    assert density.mass_outside < 1e-3
