"""The CUDA kernels that avoid float64 find the same windows and radii as brute force in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpushift.core.kernels import KERNELS, SHIFT_KERNELS
from gpushift.ops.mean_shift import ShiftParams, outer_products, shift_to_convergence, window_sums
from gpushift.ops.mean_shift import cuda as shift
from gpushift.ops.neighbors import cuda as neighbors
from gpushift.ops.spatial_index import build_index
from gpushift.ops.spatial_index import cuda as trees
from tests import backends
from tests.backends import CUDA, ON_GPU, on
from tests.clustering import oracles

QUERIES = 5000 if ON_GPU else 70  # Enough that several share a warp.


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(trees, "_MIN_SINGLE_PAIRS", 0)


def make_points(kind, count, rng):
    points = rng.normal(size=(count, 3)) * 3
    if kind == "lattice":  # Full of ties at a window's edge.
        return points.round()
    if kind == "tenths":  # Full of distances that differ in float64's last digits.
        return (points * 3).round() / 10 + 100
    if kind == "outliers":
        points[::50] *= 1e4
    return points


@pytest.mark.parametrize("name", CUDA)
@settings(max_examples=8)
@given(
    kind=st.sampled_from(["normal", "lattice", "tenths"]),
    radius=st.sampled_from([0.5, 1.0, 3.0, 5.0]),
    weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_flat_windows_hold_the_same_points(name, kind, radius, weighted, seed):
    rng = np.random.default_rng(seed)
    points, weights = (
        make_points(kind, 1100, rng),
        rng.integers(0, 4, 1100).astype(float) if weighted else None,
    )
    queries, params = points[rng.integers(1100, size=QUERIES)], ShiftParams(KERNELS["epanechnikov"], radius)
    with backends.use(name) as backend:
        index = build_index(backend.array(points), backend.array(weights) if weighted else None)
        assert shift._single_arguments(index, QUERIES, params)
        sums = backend.host(window_sums(backend.array(queries), index, params))
    inside = (oracles.squared_distances(queries, points) <= radius**2) * (weights if weighted else 1)
    assert_array_equal(sums[:, -1], inside.sum(axis=1))
    assert_allclose(sums[:, :-1], inside @ points, rtol=1e-12, atol=1e-10)


@on(CUDA[0])
@pytest.mark.parametrize("kernel", SHIFT_KERNELS)
@pytest.mark.parametrize("count", [3, 70])
def test_seeds_end_where_the_plain_iteration_ends(backend, kernel, count, rng):
    points = oracles.blobs([300, 200], [[900, 0], [905, 1]])[0]
    weights, seeds = rng.uniform(0.1, 1, 500), np.r_[points[: count - 1], [[-1e40, 0]]]
    index, params = (
        build_index(backend.array(points), backend.array(weights)),
        ShiftParams(KERNELS[kernel], 2.0, max_steps=4),
    )
    assert shift._single_arguments(index, count, params)
    ends = shift_to_convergence(backend.array(seeds), index, params)
    expected = oracles.climb(seeds[:-1], points, 2.0, kernel, weights, max_steps=4)[0]
    assert_allclose(backend.host(ends.positions), np.r_[expected, seeds[-1:]], rtol=0, atol=1e-6)


@on(CUDA[0])
@pytest.mark.parametrize(("dimensions", "count"), [(2, 70), (3, 3)])
def test_ridges_get_their_windows_covariances_far_from_the_origin(backend, rng, dimensions, count):
    points, weights = rng.normal(900, 1, (500, dimensions)), rng.uniform(0.1, 1, 500)
    there, params = backend.array(points), ShiftParams(KERNELS["gaussian"], 0.7, ridge_dimension=1)
    index = build_index(there, backend.array(weights), payload=outer_products(there))
    assert shift._single_arguments(index, count, params)
    sums = backend.host(window_sums(there[:count, :], index, params))
    means = sums[:, :-1] / sums[:, -1:]
    found = means[:, dimensions:] - outer_products(means[:, :dimensions])
    heights = weights * np.exp(-oracles.squared_distances(points[:count], points) / (2 * 0.7**2))
    expected = [np.cov(points.T, aweights=row, bias=True)[np.triu_indices(dimensions)] for row in heights]
    assert_allclose(found, expected, atol=1e-4)


@on(CUDA[0])
@pytest.mark.parametrize(("far", "lightest"), [(1e30, 1), (1e9, 1), (5, 1e-15), (5, 1e-60)])
def test_extreme_coordinates_and_weights_keep_float64(backend, rng, far, lightest):
    points, weights = np.r_[rng.normal(size=(99, 2)), [[far, 0]]], np.r_[np.ones(99), lightest]
    index = build_index(backend.array(points), backend.array(weights))
    ends = shift_to_convergence(
        backend.array(points[-1:] + 0.1), index, ShiftParams(KERNELS["epanechnikov"], 0.5)
    )
    assert_allclose(backend.host(ends.positions), points[-1:], rtol=1e-15, atol=1e-15)


@on(CUDA[0])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["normal", "lattice", "tenths", "outliers"])
def test_radii_are_exact_within_four_walks(backend, rng, kind, weighted):
    points, repeats = make_points(kind, 2100, rng), rng.integers(1, 4 if weighted else 2, 2100)
    queries = points[np.argsort(points[:, 0])[900 : 900 + (1000 if ON_GPU else 40)]]
    index = build_index(backend.array(points), backend.array(repeats, float) if weighted else None)
    ordered = np.sort(oracles.squared_distances(queries, np.repeat(points, repeats, axis=0)), axis=1)
    for rank in (2, 630):
        walks = backend.array(np.zeros(len(queries), np.int32))
        radii = neighbors.kth_neighbor_sq_distance(backend.array(queries), index, rank * (1 - 1e-10), walks)
        assert_array_equal(backend.host(radii), ordered[:, rank - 1])
        assert 1 < backend.host(walks).min() <= backend.host(walks).max() <= 4


@on(CUDA[0])
def test_radii_that_float32_cannot_tell_apart_are_bisected(backend, rng):
    angles = rng.uniform(0, 2 * np.pi, 2000)
    points = np.c_[np.cos(angles), np.sin(angles)] * (1 + 1e-9 * rng.random((2000, 1)))
    queries = np.array([[0.0, 0], [1e25, 0]])
    radii = neighbors.kth_neighbor_sq_distance(
        backend.array(queries), build_index(backend.array(points)), 700
    )
    assert_array_equal(backend.host(radii), np.sort(oracles.squared_distances(queries, points))[:, 699])
