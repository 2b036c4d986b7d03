import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import interpolate, special

import gpushift as gs
from gpushift.core.kernels import KERNELS
from gpushift.ops.banded import apply_band
from gpushift.ops.binning import Lattice, bin_linear, bin_quadratic, covers, extent, interpolate_cubic
from gpushift.ops.kernel_sum import log_kernel_sum
from tests import backends
from tests.backends import CUDA, ONE_PER_PATH, on
from tests.density import oracle


def binned_by_hats(points, weights, lattice):
    positions = (points.astype(np.float64) - lattice.origin) / lattice.step
    inside = ((positions >= 0) & (positions < np.array(lattice.shape) - 1)).all(axis=1)
    hats = [
        np.maximum(1 - abs(x[inside, None] - np.arange(n)), 0)
        for x, n in zip(positions.T, lattice.shape, strict=True)
    ]
    letters = "ijkl"[: len(hats)]
    return np.einsum(f"n,{','.join('n' + c for c in letters)}->{letters}", weights[inside], *hats), (
        ~inside
    ).sum()


@pytest.mark.parametrize("shape", [(9,), (7000,), (7, 5), (90, 80), (4, 6, 5), (3, 4, 3, 4)])
def test_binning_is_a_sum_of_hats(backend, rng, shape):
    lattice = Lattice((-2.0,) * len(shape), tuple(4 / length for length in shape), shape)
    points, weights = rng.normal(size=(500, len(shape))), rng.random(500)
    points[:3, -1] = np.nan, np.inf, -1e300
    bins, missed = bin_linear(backend.array(points), backend.array(weights), lattice)
    expected, outside = binned_by_hats(points, weights, lattice)
    np.testing.assert_allclose(backend.host(bins), expected, atol=1e-11)
    assert missed == outside == (~backend.host(covers(backend.array(points), lattice))).sum()


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("shape", [(9,), (90, 80), (5, 7, 6)])
def test_quadratic_binning_is_a_sum_of_splines(backend, rng, shape):
    lattice = Lattice((0.0,) * len(shape), (0.5,) * len(shape), shape)
    places, weights = rng.uniform(0.5, np.array(shape) - 1.5, (200, len(shape))), rng.random(200)
    spline = interpolate.BSpline.basis_element([-1.5, -0.5, 0.5, 1.5], extrapolate=False)
    offsets = oracle.nodes(list(map(np.arange, shape)))[..., None, :] - places[2:]
    expected = np.nan_to_num(spline(offsets)).prod(axis=-1) @ weights[2:]
    places[:2, 0] = np.nan, shape[0]
    bins, missed = bin_quadratic(backend.array(places / 2), backend.array(weights), lattice)
    np.testing.assert_allclose(backend.host(bins), expected, atol=1e-11)
    assert missed == 2
    ends = np.array([[0.0] * len(shape), np.array(shape) - 1.001]) / 2
    assert backend.host(
        bin_quadratic(backend.array(ends), backend.array(np.ones(2)), lattice)[0]
    ).sum() == pytest.approx(2)


@on(*ONE_PER_PATH)
def test_float32_points_are_placed_in_float64(backend, rng):
    points = (5e6 + 20 * rng.random((300, 2))).astype(np.float32)
    lattice = Lattice((5e6 - 0.3, 5e6 - 0.1), (1.7, 2.3), (14, 11))
    bins = bin_linear(backend.array(points), None, lattice)[0]
    np.testing.assert_allclose(
        backend.host(bins), binned_by_hats(points, np.ones(300), lattice)[0], atol=1e-9
    )
    assert extent(backend.array(points), [0, 0], [1e7, 1e7]) == (list(points.min(0)), list(points.max(0)))


def test_threads_strides_and_types_give_the_same_bins(rng):
    points, weights = rng.integers(0, 50, (200_000, 2)), rng.random(200_000, np.float32)
    lattice = Lattice((-0.5, -0.25), (3.0, 3.0), (16, 20))
    with gs.config(workers=1):
        expected = bin_linear(points.astype(float), weights.astype(float), lattice)
    with gs.config(workers=3):
        found = bin_linear(np.asfortranarray(points), weights, lattice)
    np.testing.assert_allclose(found[0], expected[0])
    assert found[1] == expected[1] > 0


@pytest.mark.parametrize(("count", "dimensions"), [(1, 1), (2001, 1), (1777, 2), (1700, 3), (50, 5)])
def test_extent_ignores_what_is_beyond_the_fences(backend, rng, count, dimensions):
    points = rng.normal(size=(count, dimensions)) + np.arange(dimensions)
    low, high = np.arange(dimensions) - 2.0, np.arange(dimensions) + 1.5
    kept = np.where((points >= low) & (points <= high), points, np.nan)
    found = extent(backend.array(points), low.tolist(), high.tolist())
    np.testing.assert_array_equal(found, [np.nanmin(kept, axis=0), np.nanmax(kept, axis=0)])


@on("numpy", "strict")
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_interpolation_is_exact_for_cubics(backend, rng, dimensions):
    def polynomial(x):
        return np.prod(x**3 - x * np.arange(dimensions) + 1, axis=-1)

    lattice = Lattice((-1.0,) * dimensions, (0.5,) * dimensions, (6, 4, 5)[:dimensions])
    values = polynomial(oracle.nodes([np.arange(n) * 0.5 - 1 for n in lattice.shape]))
    points = rng.uniform(-1.2, 1.6, (200, dimensions))
    inside = ((points >= -1) & (points < np.array(lattice.shape) * 0.5 - 1.5)).all(axis=1)
    found = interpolate_cubic(backend.array(points), backend.array(values), lattice)
    np.testing.assert_allclose(backend.host(found), polynomial(points) * inside, atol=1e-12)


@pytest.mark.parametrize("name", ["numpy", "strict", CUDA[-1]])
@given(
    shape=st.sampled_from([(5,), (150,), (3, 70), (40, 33), (4, 300), (3, 4, 35), (50, 3)]),
    axis=st.integers(0, 2),
    count=st.sampled_from([1, 9, 37, 140]),
    width=st.integers(1, 12),
    stride=st.sampled_from([0.4, 1, 1, 3]),
    shared=st.booleans(),
    filled=st.sampled_from([1, 0.01]),
)
def test_a_band_is_its_dense_matrix(name, shape, axis, count, width, stride, shared, filled):
    rng, axis = np.random.default_rng(0), axis % len(shape)
    count = min(count, 4000 * shape[axis] // np.prod(shape))
    array, taps = (
        rng.random(shape) * (rng.random(shape) < filled),
        rng.random((1 if shared else count, width)),
    )
    starts, dense = (np.arange(count) * stride).astype(np.int64) - 7, np.zeros((count, shape[axis]))
    for i, k in itertools.product(range(count), range(width)):
        if 0 <= starts[i] + k < shape[axis]:
            dense[i, starts[i] + k] = taps[i % len(taps), k]
    with backends.use(name) as backend:
        found = backend.host(apply_band(backend.array(array), axis, starts, taps))
    np.testing.assert_allclose(found, np.moveaxis(np.tensordot(dense, array, (1, axis)), 0, axis))


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dimensions", [2, 11])
def test_kernel_sums(backend, rng, kernel, dimensions):
    points, queries = (rng.normal(size=(count, dimensions)) / dimensions**0.7 for count in (300, 9))
    weights, inv_sq_factor, queries[0] = (
        rng.random(300) * (rng.random(300) > 0.1),
        rng.uniform(0.5, 2, 300),
        5,
    )
    radii = np.linalg.norm(queries[:, None] - points, axis=2) * np.sqrt(inv_sq_factor)
    found = log_kernel_sum(*map(backend.array, (queries, points, weights, inv_sq_factor)), KERNELS[kernel])
    np.testing.assert_allclose(
        np.exp(backend.host(found)), oracle.PROFILES[kernel](radii) @ weights, rtol=1e-11
    )


def test_skipping_far_tiles_changes_no_sum(rng):
    points, queries = 30 * rng.normal(size=(1500, 2)), 200 * rng.standard_t(2, size=(300, 2)) / 4
    weights, inv_sq_factor = np.exp(-60 * rng.random(1500)), rng.uniform(0.1, 2, 1500)
    squared = np.sum((queries[:, None] - points) ** 2, axis=2) * inv_sq_factor
    found = log_kernel_sum(queries, points, weights, inv_sq_factor, KERNELS["gaussian"])
    np.testing.assert_allclose(found, special.logsumexp(-squared / 2, axis=1, b=weights), rtol=1e-12)
