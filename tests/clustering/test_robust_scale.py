import numpy as np
import pytest

import gpushift as gs
from tests.backends import every_path

OUTLIERS = {
    "wide": lambda rng, count: rng.uniform(-50, 50, count),
    "close": lambda rng, count: rng.uniform(-12, 12, count),
    "one side": lambda rng, count: rng.uniform(0, 40, count),
    "bell": lambda rng, count: rng.normal(0, 15, count),
    "another structure": lambda rng, count: rng.normal(9, 0.7, count),
    "none": lambda rng, count: rng.normal(0, 1, count),
}


@pytest.mark.parametrize("outliers", OUTLIERS)
@pytest.mark.parametrize("count", [500, 20_000])
def test_robust_scale_is_within_30_percent_among_70_percent_outliers(outliers, count, rng):
    for unit in (1e-20, 1, 3e7):
        residuals = np.r_[rng.normal(size=count * 3 // 10), OUTLIERS[outliers](rng, count * 7 // 10)] * unit
        for given_as in (residuals, abs(residuals)):
            assert gs.robust_scale(given_as) / unit == pytest.approx(1, abs=0.3)


def test_robust_scale_stops_at_a_shallow_valley(rng):
    sets = [np.r_[rng.normal(size=90), rng.normal(6, 1, 210)] for _ in range(10)]
    scales = [gs.robust_scale(one * rng.choice([-1, 1], 300)) for one in sets]
    assert sum(abs(scale - 1) < 0.3 for scale in scales) >= 9


@every_path
def test_robust_scale_on_every_backend(backend, rng):
    residuals = np.r_[rng.normal(size=150), rng.uniform(-50, 50, 350)]
    assert gs.robust_scale(backend.array(residuals)) == pytest.approx(residuals[:150].std(), rel=0.15)


def test_robust_scale_of_awkward_residuals(rng):
    assert gs.robust_scale([2.0] * 9) == 0
    assert gs.robust_scale(rng.normal(0, 2, 2000).round()) == pytest.approx(2, rel=0.1)
    assert gs.robust_scale(rng.normal(1e9, 2, 2000)) == pytest.approx(2, rel=0.1)
    assert gs.robust_scale(np.r_[np.zeros(300), rng.uniform(-50, 50, 700)]) < 0.1
    mixed = np.r_[rng.normal(0, 2, 900), rng.normal(0, 0.1, 900)]
    assert gs.robust_scale(mixed, weights=np.arange(1800) < 900) == pytest.approx(2, rel=0.1)
