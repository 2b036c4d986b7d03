import pickle

import numpy as np
import pytest

import gpushift as gs
from tests.density import oracle
from tests.density.oracle import assert_near_peak


def test_chunks_and_merges_give_the_density_of_all_at_any_bandwidth(backend, rng):
    points, weights = rng.normal(size=(900, 2)), rng.random(900) * np.repeat([1, 50, 0.1], 300)
    first, second = (gs.DensityAccumulator([(-1, 2), (-2, 1)], (25, 28)) for _ in range(2))
    for stream, rows in (
        (first, slice(300)),
        (second, slice(300, 600)),
        (first, slice(600, 900)),
        (first, slice(0)),
    ):
        stream.add(backend.array(points[rows]), backend.array(weights[rows]))
    both = first + second
    assert (first.count, both.count) == (600, 900)
    for bandwidth in (0.5, [0.6, 5]):
        density = both.density(bandwidth)
        axes = [backend.host(axis) for axis in density.axes]
        assert_near_peak(backend.host(density.values), oracle.on_grid(axes, points, bandwidth, weights), 3e-3)
    far = [[-4, 3]]
    np.testing.assert_allclose(
        backend.host(density(far)), oracle.exact(far, points, bandwidth, weights), rtol=0.02
    )


@pytest.mark.parametrize("method", ["auto", "silverman", "sj", "plugin"])
@pytest.mark.parametrize("dimensions", [1, 2])
def test_selectors_work_on_a_stream(rng, method, dimensions):
    points, stream = rng.gamma(5, size=(40_000, dimensions)), gs.DensityAccumulator([(0, 25)] * dimensions)
    for chunk in np.split(points, 8):
        stream = pickle.loads(pickle.dumps(stream.add(chunk)))
    found = stream.density(method, transform=None).bandwidth  # `select_bandwidth` never transforms.
    np.testing.assert_allclose(found, gs.select_bandwidth(points, method), rtol=0.03, atol=1e-3)


def test_a_stream_does_not_depend_on_how_the_cpu_partitions(rng, monkeypatch):
    def estimate():
        stream = gs.DensityAccumulator([(0, 25)])
        for chunk in chunks:
            stream.add(chunk)
        return stream.density().values

    chunks = rng.lognormal(size=(8, 5000))
    wanted = estimate()
    monkeypatch.setattr(np, "argpartition", lambda values, rank: np.argsort(values))
    np.testing.assert_array_equal(estimate(), wanted)


def test_memory_stays_bounded_when_most_points_are_outside(rng):
    points, stream = rng.normal(size=300_000), gs.DensityAccumulator((0, 0.25), 64)
    for chunk in np.split(points, 6):
        stream.add(chunk)
    assert len(pickle.dumps(stream)) < points.nbytes / 2
    density = stream.density(0.3)
    assert_near_peak(density.values[::9], oracle.exact(density.axes[0][::9], points, 0.3), 1e-3)


def test_a_periodic_stream(rng):
    angles = rng.normal(0, 40, 5000)
    options = {"bounds": (0, 360), "shape": 361, "boundary": "periodic"}
    stream = gs.DensityAccumulator(**options).add(angles)
    assert stream.counts.sum() == pytest.approx(5000)
    assert_near_peak(stream.density(10).values, gs.kde(angles, 10, **options).values, 1e-3)


def test_a_refused_chunk_changes_nothing_and_a_density_is_a_snapshot():
    stream = gs.DensityAccumulator((0, 4), 41)
    with pytest.raises(ValueError, match="empty"):
        stream.add([1, 2], [0, 0]).density(1)
    density = stream.add([1.0]).density(0.5)
    with pytest.raises(ValueError, match="row 1"):
        stream.add([2, np.nan])
    assert stream.counts.sum() == pytest.approx(1)
    stream.add([3.0] * 9)
    np.testing.assert_allclose(density.modes(), [[1]], atol=1e-3)
    with pytest.raises(ValueError, match="the same"):
        stream.merge(gs.DensityAccumulator((0, 4), 42))
    with pytest.raises(ValueError, match="finite"):
        gs.DensityAccumulator((0, None))
