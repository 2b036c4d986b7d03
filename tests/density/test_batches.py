import numpy as np
import pytest

import gpushift as gs
from gpushift.core.kernels import RadialKernel
from tests.density import oracle
from tests.density.oracle import assert_near_peak


@pytest.mark.parametrize(("dimensions", "bounds"), [(1, None), (2, None), (2, (-1, 2))])
def test_each_set_gets_its_own_density(backend, rng, dimensions, bounds):
    sets = rng.normal(size=(3, 200, dimensions)) * np.array([1, 0.7, 2])[:, None, None]
    weights = rng.random((3, 200)) * [[1], [1e-200], [1e6]]
    batch = gs.kde_batch(backend.array(sets), weights=backend.array(weights), bounds=bounds)
    values, widths, modes = map(backend.host, (batch.values, batch.bandwidth, batch.mode()))
    for index, (points, masses) in enumerate(zip(sets, weights, strict=True)):
        np.testing.assert_allclose(widths[index], gs.select_bandwidth(points, "silverman", weights=masses))
        axes = [backend.host(axis)[index] for axis in batch.axes]
        expected = oracle.on_grid(axes, points, widths[index], masses)
        assert_near_peak(values[index], expected, 4e-3)
        assert oracle.exact(modes[index], points, widths[index], masses) > 0.999 * expected.max()


@pytest.mark.parametrize("options", [{}, {"kernel": "biweight"}, {"boundary": "periodic", "bounds": (0, 3)}])
@pytest.mark.parametrize("bandwidth", [0.9, [[0.8], [1.1]], [np.eye(3) + 0.1], "auto"])
def test_indexing_gives_the_sets_density(rng, options, bandwidth):
    sets = rng.normal(size=(2, 50, 3))
    batch = gs.kde_batch(sets, bandwidth, shape=30, method="fft", **options)
    sets[:] = 0
    assert len(batch) == 2
    assert_near_peak(batch.values[1], batch[-1].values, 0.01)


def test_a_long_line_costs_only_the_kernels_within_reach(rng, monkeypatch):
    sets, counted, profile = rng.lognormal(size=(20, 100)), [], RadialKernel.profile
    monkeypatch.setattr(RadialKernel, "profile", lambda self, u: counted.append(u.size) or profile(self, u))
    batch = gs.kde_batch(sets, 0.05)
    assert 0 < sum(counted) < 110 * batch.values.size
    for index, points in enumerate(sets):
        expected = oracle.on_grid([batch.axes[0][index]], points[:, None], np.array([0.05]), np.ones(100))
        assert_near_peak(batch.values[index], expected, 0.01)


def test_the_mode_of_a_particle_filter_is_on_a_hypothesis_where_the_mean_is_not(rng):
    targets = rng.uniform(1e6, 1e6 + 100, (20, 1, 2))
    particles = targets + rng.normal(0, 0.3, (20, 500, 2)) + np.where(np.arange(500) < 250, 0, 6)[:, None]
    particles[:, -1] = 0
    weights = np.tile(np.where(np.arange(500) < 250, 1.5, 1), (20, 1))
    assert abs(gs.kde_batch(particles, weights=weights).mode() - targets[:, 0]).max() < 0.1


def test_bad_sets_are_named(rng):
    sets = rng.normal(size=(4, 10, 2))
    with pytest.raises(ValueError, match="set 2, weights are all zero"):
        gs.kde_batch(sets, weights=np.ones((4, 10)) * [[1], [1], [0], [1]])
    with pytest.warns(UserWarning, match="too coarse"):
        assert gs.kde_batch(sets, 1e-3, shape=21, bounds=(-5, 5)).values.sum() / 4 == pytest.approx(
            4, rel=5e-3
        )
    sets[1] = 5
    with pytest.raises(ValueError, match="set 1 has no spread"):
        gs.kde_batch(sets)
    sets[3, 7] = np.nan
    with pytest.raises(ValueError, match=r"set 3.* row 7"):
        gs.kde_batch(sets, 1)
    assert np.isfinite(gs.kde_batch(np.ma.masked_invalid(sets), 1).values).all()
    with pytest.raises(ValueError, match="kde_batch"):
        gs.kde(sets)
