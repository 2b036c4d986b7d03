"""Large float32 jobs avoid float64 on CUDA, and keep the precision of their float32 results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpushift as gs
from gpushift.core.kernels import KERNELS
from gpushift.density import convolution
from gpushift.ops import binning
from gpushift.ops.binning import Lattice
from gpushift.ops.binning import cuda as cuda_binning
from gpushift.ops.kernel_sum import cuda as cuda_sums
from gpushift.ops.kernel_sum import log_kernel_sum
from gpushift.ops.profiles import PROFILES
from tests.backends import CUDA, on

pytestmark = on(CUDA[0])


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(cuda_binning, "_MIN_SINGLE_POINTS", 0)
    monkeypatch.setattr(cuda_sums, "_MIN_SINGLE_PAIRS", 0)
    monkeypatch.setattr(convolution, "_MIN_FLOAT32_NODES", 0)


def launched(backend, word):
    return not backend.driver or any(word in launch for launch in backend.driver.launches)


@pytest.mark.parametrize("name", ["bin_linear", "bin_quadratic"])
@pytest.mark.parametrize(("shape", "origin"), [((9,), -2.0), ((90, 80), 4e5 - 0.3), ((4, 6, 5), 0.1)])
def test_binning_places_points_as_float64_does(backend, rng, name, shape, origin):
    lattice = Lattice((origin,) * len(shape), (0.25,) * len(shape), shape)
    ends = (np.array(shape) - 1) * 0.25
    points = (origin + rng.uniform(-0.05, 1.05, (500, len(shape))) * ends).astype(np.float32)
    for row, end in enumerate(np.float32([origin, origin + ends[-1]])):
        points[3 * row : 3 * row + 3, -1] = np.nextafter(end, -np.inf), end, np.nextafter(end, np.inf)
    points[6:9, 0] = np.nan, np.inf, -3e38
    for weights in None, rng.random(500, np.float32) * 1e20:
        given = None if weights is None else backend.array(weights)
        bins, missed = getattr(binning, name)(backend.array(points), given, lattice)
        expected, outside = getattr(binning.portable, name)(points, weights, lattice)
        assert missed == outside
        assert_allclose(backend.host(bins), expected, rtol=0, atol=3e-7 * expected.max())
    assert launched(backend, "FloatPair")


@pytest.mark.parametrize("kernel", PROFILES)
def test_kernel_sums_keep_their_tails_and_edges(backend, rng, kernel):
    points = rng.integers(-4, 5, (200, 3)) / 5 + 1e4  # Many lie one bandwidth apart.
    queries = np.r_[points[:9], points[:9] + rng.normal(size=(9, 3)), [[0, 0, 0]]]
    weights, inv_sq_factor = rng.random(200) * rng.choice([0, 1e-60, 1], 200), rng.choice([1.0, 4.0], 200)
    arguments = queries, points, weights, inv_sq_factor
    found = log_kernel_sum(*map(backend.array, arguments), KERNELS[kernel], True)
    assert launched(backend, "single")
    expected = log_kernel_sum(*map(backend.array, arguments), KERNELS[kernel])
    assert_allclose(backend.host(found), backend.host(expected), rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_a_density_agrees_with_the_cpus(backend, rng, unit):
    host = (rng.normal(size=(5000, 2)) * unit).astype(np.float32)
    found, expected = (
        gs.kde(points, 0.8 * unit, shape=48, method="fft") for points in (backend.array(host), host)
    )
    assert_allclose(backend.host(found.values), expected.values, rtol=0, atol=1e-6 * expected.values.max())
    assert launched(backend, "apply_band<float>" if unit == 1 else "apply_band<double>")
    far = host[:5] + np.float32(30 * unit)
    assert_allclose(backend.host(found.log(far)), expected.log(far), rtol=1e-6)
