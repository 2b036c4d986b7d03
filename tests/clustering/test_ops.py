import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpushift.core.kernels import KERNELS, SHIFT_KERNELS
from gpushift.ops.cells import cell_keys, unique_keys
from gpushift.ops.mean_shift import ShiftParams, shift_to_convergence, window_sums
from gpushift.ops.neighbors import kth_neighbor_sq_distance, nearest_neighbor, radius_nms
from gpushift.ops.spatial_index import build_index, spatial_order
from tests import backends
from tests.backends import CUDA, ONE_PER_PATH, on
from tests.clustering import oracles


@pytest.mark.parametrize("kernel", SHIFT_KERNELS)
def test_seeds_end_where_the_plain_iteration_ends(backend, kernel, rng):
    points, _ = oracles.blobs([600, 500], [[0, 0], [5, 1]])
    weights, seeds = rng.random(len(points)), points[:70]
    index = build_index(backend.array(points), backend.array(weights))
    ends = shift_to_convergence(backend.array(seeds), index, ShiftParams(KERNELS[kernel], 2.0, max_steps=6))
    positions, steps = oracles.climb(seeds, points, 2.0, kernel, weights, max_steps=6)
    np.testing.assert_allclose(backend.host(ends.positions), positions, atol=1e-6)
    np.testing.assert_array_equal(backend.host(ends.steps), steps)
    assert backend.host(ends.converged)[steps < 6].all()


@on(*ONE_PER_PATH)
@pytest.mark.parametrize("kernel", ["epanechnikov", "gaussian"])
def test_crowded_seeds_each_get_their_own_sums(backend, kernel, rng):
    points, queries = rng.normal(size=(1100, 2)), rng.normal(size=(1030, 2)) * 0.1
    points[200:] += 9
    sums = window_sums(
        backend.array(queries), build_index(backend.array(points)), ShiftParams(KERNELS[kernel], 1.0)
    )
    expected = oracles.window_weights(queries, points, 1.0, kernel) @ np.c_[points, np.ones(1100)]
    np.testing.assert_allclose(backend.host(sums), expected, atol=1e-4 if kernel == "gaussian" else 1e-10)


@pytest.mark.parametrize("name", ["strict", "torch-portable"])
@pytest.mark.parametrize("shape", [(1, 0), (3, -1), (4, 0), (5, 0), (20, 0)], ids=str)
@settings(max_examples=4)
@given(
    kernel=st.sampled_from(SHIFT_KERNELS),
    bandwidth=st.sampled_from([0.7, 2.0, 7.3, 30.0]),
    adaptive=st.booleans(),
    seed=st.integers(0, 99),
)
def test_pruning_leaves_out_no_point_at_a_windows_edge(name, shape, kernel, bandwidth, adaptive, seed):
    rng, (axes, curvature) = np.random.default_rng(seed), shape
    both = oracles.blobs([500] * 3, rng.normal(0, 9, (3, axes)), [0.3, 1, 2], seed)[0]
    both = both.round() if axes <= 4 and not curvature else both  # Lattices are full of ties.
    if curvature:
        both[:, -1] = np.sqrt(1 + (both[:, :-1] ** 2).sum(axis=1))
    points, queries = np.split(both, [1100])
    weights, inv_sq_factor = rng.random(1100), rng.choice([0.25, 1, 4], 1100) if adaptive else np.ones(1100)
    with backends.use(name) as backend:
        own = backend.array(inv_sq_factor) if adaptive else None
        index = build_index(
            backend.array(points), backend.array(weights), inv_sq_factor=own, curvature=curvature
        )
        sums = backend.host(
            window_sums(backend.array(queries), index, ShiftParams(KERNELS[kernel], bandwidth))
        )
    pulls = oracles.window_weights(queries, points, bandwidth, kernel, weights, inv_sq_factor, curvature)
    np.testing.assert_allclose(sums, pulls @ np.c_[points, np.ones(1100)], atol=1e-6)


@on("numpy", CUDA[0])
def test_a_tree_of_three_levels(backend, rng):
    points, queries = rng.normal(size=(34_000, 2)), np.array([[0.1, 0.2], [2.0, 1], [-3, -2], [9, 9]])
    index, squared = build_index(backend.array(points)), oracles.squared_distances(queries, points)
    sums = window_sums(backend.array(queries), index, ShiftParams(KERNELS["epanechnikov"], 2.0))
    np.testing.assert_allclose(backend.host(sums), (squared <= 4) @ np.c_[points, np.ones(34_000)], atol=1e-8)
    np.testing.assert_array_equal(
        backend.host(nearest_neighbor(backend.array(queries), index)[0]), squared.argmin(axis=1)
    )


@on(*ONE_PER_PATH)
def test_a_seed_with_an_empty_window_stays(backend):
    index = build_index(backend.array([[0.0, 0], [1, 0]]))
    ends = shift_to_convergence(
        backend.array([[9.0, 9], [-1, 0]]), index, ShiftParams(KERNELS["epanechnikov"], 1.0)
    )
    np.testing.assert_array_equal(backend.host(ends.positions), [[9, 9], [0.5, 0]])
    np.testing.assert_array_equal(backend.host(ends.mass), [0, 2])


@pytest.mark.parametrize("name", ONE_PER_PATH)
@given(
    count=st.sampled_from([1, 2, 31, 32, 33, 200, 1025]),
    shape=st.sampled_from([(2, 0), (3, 0), (3, -1), (20, 0), (20, -1)]),
    kernel=st.sampled_from(SHIFT_KERNELS),
    bandwidth=st.sampled_from([0.3, 1.0, 6.5, 50.0]),
    seed=st.integers(0, 99),
)
def test_window_sums_and_neighbours_match_brute_force(name, count, shape, kernel, bandwidth, seed):
    rng, (axes, curvature) = np.random.default_rng(seed), shape
    both = rng.normal(size=(count + 9, axes))
    if curvature:
        both[:, -1] = np.sqrt(1 + (both[:, :-1] ** 2).sum(axis=1))
    points, queries, weights, inv_sq_factor = (
        both[9:],
        both[:9],
        rng.random(count),
        rng.uniform(0.5, 2, count),
    )
    squared = oracles.squared_distances(queries, points, curvature)
    with backends.use(name) as backend:
        index = build_index(
            *map(backend.array, (points, weights)),
            curvature=curvature,
            inv_sq_factor=backend.array(inv_sq_factor),
        )
        sums = backend.host(
            window_sums(backend.array(queries), index, ShiftParams(KERNELS[kernel], bandwidth))
        )
        closest, least = map(backend.host, nearest_neighbor(backend.array(queries), index))
    pulls = oracles.window_weights(queries, points, bandwidth, kernel, weights, inv_sq_factor, curvature)
    np.testing.assert_allclose(sums, pulls @ np.c_[points, np.ones(count)], rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(closest, squared.argmin(axis=1))
    np.testing.assert_allclose(least, squared.min(axis=1))


@on(*ONE_PER_PATH)
def test_the_first_of_equally_near_points_wins(backend, rng):
    points, queries = rng.integers(0, 6, (300, 2)).astype(float), rng.integers(0, 12, (40, 2)) / 2
    closest, _ = nearest_neighbor(backend.array(queries), build_index(backend.array(points)))
    np.testing.assert_array_equal(
        backend.host(closest), oracles.squared_distances(queries, points).argmin(axis=1)
    )


@on(*ONE_PER_PATH)
@pytest.mark.parametrize(
    ("axes", "rounded", "weighted"),
    [(2, False, False), (2, True, True), (20, False, False), (20, True, True)],
)
def test_the_radius_that_holds_a_weight(backend, axes, rounded, weighted, rng):
    points = rng.normal(size=(2000, axes)) * 3
    points, repeats = points.round() if rounded else points, rng.integers(1, 4 if weighted else 2, 2000)
    queries = points[: 2 if backend.driver else 200]
    index = build_index(backend.array(points), backend.array(repeats, float) if weighted else None)
    ordered = np.sort(oracles.squared_distances(queries, np.repeat(points, repeats, axis=0)), axis=1)
    for rank in (1, 60, repeats.sum()):
        radii = backend.host(kth_neighbor_sq_distance(backend.array(queries), index, rank))
        np.testing.assert_allclose(radii, ordered[:, rank - 1], atol=1e-10)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize(("axes", "radius"), [(2, 0.2), (20, 4.5)])
def test_thinning_is_greedy(backend, axes, radius, rng):
    points, kept = rng.normal(size=(700, axes)), []
    for closest, point in enumerate(points):
        if (np.linalg.norm(points[kept] - point, axis=1) > radius).all():
            kept.append(closest)
    survivors, owners = map(backend.host, radius_nms(backend.array(points), radius, 0))
    np.testing.assert_array_equal(survivors, kept)
    np.testing.assert_array_equal(owners, oracles.squared_distances(points, points[kept]).argmin(axis=1))


@on("numpy", "strict", CUDA[0])
@pytest.mark.parametrize("kind", ["random", "sorted", "constant"])
def test_spatial_order_makes_compact_runs(backend, kind, rng):
    line = {"random": rng.permutation(1500), "sorted": np.arange(1500), "constant": np.zeros(1500)}[kind]
    order = backend.host(spatial_order(backend.array(np.c_[np.ones(1500), line], float)))
    assert sorted(order) == list(range(1500))
    np.testing.assert_array_equal(line[order] // 32, np.sort(line) // 32)


def test_cells_group_equal_cells_only(backend, rng):
    points = np.r_[rng.normal(size=(300, 3)), [[1e30, 0, 0], [2e30, 0, 0], [0, 1e30, 0], [1e30, 0, 0]]]
    firsts, groups = map(backend.host, unique_keys(cell_keys(backend.array(points), 0.7)))
    _, first, inverse = np.unique(np.round(points / 0.7) + 0, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(firsts, np.sort(first))
    np.testing.assert_array_equal(firsts[groups], first[inverse])


def test_half_way_points_fall_in_the_same_cells_everywhere(backend):
    points = np.arange(0.0, 3000)[:, None]
    for side in (6.0, 10.0, 98.0):
        keys = backend.host(cell_keys(backend.array(points), side))
        np.testing.assert_array_equal(np.diff(keys) != 0, np.diff(np.round(points[:, 0] / side)) != 0)
