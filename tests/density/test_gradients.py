import numpy as np
import pytest
import torch

import gpushift as gs
from tests.backends import TORCH, on
from tests.density.oracle import FAITHFUL, R


def leaves(*values, backend=None):
    make = backend.array if backend else torch.tensor
    return tuple(make(np.array(value, float)).requires_grad_() for value in values)


def check(function, inputs):
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, atol=1e-7, nondet_tol=1e-12)


@on(*TORCH)
@pytest.mark.parametrize(("count", "method"), [(9, "exact"), (9, "fft"), (4200, "fft")])
def test_values_on_every_torch_path(backend, rng, count, method):
    inputs = leaves(rng.normal(size=(count, 2)), 0.1 + rng.random(count), [0.71, 0.93], backend=backend)
    check(lambda x, w, h: gs.kde(x, h, weights=w, shape=9, bounds=(-1, 1), method=method).values, inputs)


@pytest.mark.parametrize("method", ["exact", "fft"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "triweight"},
        {"kernel": "exponential"},
        {"boundary": ["reflect", "periodic"]},
        {"adaptive": True},
    ],
)
def test_matrices_kernels_boundaries_and_adaptive_bandwidths(rng, method, options):
    def values(points, weights, root):
        return gs.kde(
            points, root @ root.T, weights=weights, shape=12, bounds=(-1, 1), method=method, **options
        ).values

    check(values, leaves(rng.normal(0, 0.6, (7, 2)), 0.1 + rng.random(7), [[0.83, 0], [0.2, 0.71]]))


def test_log_values_with_the_default_grid(rng):
    inputs = leaves(rng.normal(size=30), 0.1 + rng.random(30), 0.4, [0.3, -1, 40])
    check(lambda x, w, h, at: gs.kde(x, h, weights=w).log(at), inputs)


def test_interpolated_values(rng):
    inputs = leaves(rng.normal(size=1100), 0.41, [0.3, -1.1, 4])
    check(lambda x, h, at: gs.kde(x, h, bounds=(-2, 2), shape=50)(at), inputs)


@pytest.mark.parametrize("tracked", range(3))
@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_one_tracked_argument_is_enough(rng, tracked, convert):
    given = [rng.normal(size=20), 0.1 + rng.random(20), np.array(0.53)]

    def values(leaf):
        points, weights, bandwidth = (
            leaf if at == tracked else convert(value) for at, value in enumerate(given)
        )
        return gs.kde(points, bandwidth, weights=weights, shape=30, bounds=(-2, 2), method="fft").values

    check(values, leaves(given[tracked]))


def test_the_slope_at_queries_matches_ks():
    reference = R["faithful_exact"]
    (queries,) = leaves(reference["points"])
    gs.kde(FAITHFUL, reference["H"])(queries).sum().backward()
    np.testing.assert_allclose(queries.grad, reference["gradient"], rtol=1e-8)


def test_boxes_batches_and_streams(rng):
    points, weights, width = leaves(rng.normal(size=(12, 2)), 0.1 + rng.random(12), 0.81)
    grid = {"bounds": [(-1, 1)] * 2, "shape": 9}
    check(lambda x, w: gs.kde(x, 0.8, weights=w, method="box", **grid).values, (points, weights))
    check(lambda x, w, h: gs.DensityAccumulator(**grid).add(x, w).density(h).values, (points, weights, width))
    with pytest.raises(ValueError, match="no gradient"):
        gs.kde(points, width, method="box")
    inputs = leaves(rng.normal(size=(2, 12, 2)), 0.1 + rng.random((2, 12)), [[0.7], [0.9]])
    check(lambda x, w, h: gs.kde_batch(x, h, weights=w, **grid).values, inputs)
