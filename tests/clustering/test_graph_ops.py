"""The ops under the default clustering, each against plain code."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpushift.ops.inverted_file import build_inverted_file, k_nearest_neighbors
from gpushift.ops.knn_graph import DensityGraph, climb_graph, measure_saddles
from gpushift.ops.knn_graph.portable import LONG_LINK, OVERLAP_POWER
from gpushift.ops.persistence import build_merge_tree, sum_over_hills
from gpushift.ops.row_hash import HASH_RANGE, hash_rows
from tests import backends
from tests.backends import CUDA, ONE_PER_PATH, on
from tests.clustering.oracles import blobs, squared_distances


def check_neighbors(backend, points, queries, k, curvature=0):
    index = build_inverted_file(backend.array(points), curvature)
    found, squared = map(backend.host, k_nearest_neighbors(backend.array(queries), index, k, len(points)))
    gaps = (queries[:, None].astype(float) - points) ** 2
    every = gaps.sum(axis=2) - 2 * gaps[..., -1] * (curvature < 0)
    np.testing.assert_allclose(squared, np.sort(every)[:, :k], rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(np.take_along_axis(every, found, 1), squared, rtol=1e-5, atol=1e-9)
    return found, every


@given(
    count=st.sampled_from([1, 31, 33, 257, 900]),
    axes=st.sampled_from([1, 2, 5, 40]),
    k=st.sampled_from([1, 3, 7, 32]),
    dtype=st.sampled_from(["float32", "float64"]),
    seed=st.integers(0, 99),
)
def test_neighbors_are_exact_and_the_first_of_a_tie_comes_first(count, axes, k, dtype, seed):
    points, queries = np.split(
        np.random.default_rng(seed).integers(0, 9, (count + 40, axes)).astype(dtype), [count]
    )
    with backends.use("numpy") as backend:
        found, every = check_neighbors(backend, points, queries, min(k, count))
    np.testing.assert_array_equal(found, np.argsort(every, kind="stable")[:, :k])


@on(*CUDA)
@pytest.mark.parametrize(("axes", "k", "dtype"), [(2, 32, "float64"), (6, 1, "float32"), (2, 3, "float32")])
def test_the_kernel_breaks_ties_alike(backend, axes, k, dtype, rng):
    points, queries = np.split(rng.integers(0, 9, (480, axes)).astype(dtype), [470])
    found, every = check_neighbors(backend, points, queries, k)
    np.testing.assert_array_equal(found, np.argsort(every, kind="stable")[:, :k])


@on(*ONE_PER_PATH)
def test_neighbors_on_the_hyperboloid(backend, rng):
    points = rng.normal(size=(300, 2))
    points = np.c_[points, np.sqrt(1 + (points**2).sum(axis=1))]
    check_neighbors(backend, points, points[:9], 5, -1)


def test_a_search_that_stops_early_finds_most_neighbors():
    points = blobs([1500] * 4, np.eye(4, 32) * 9)[0]
    found = k_nearest_neighbors(points[:100], build_inverted_file(points), 10, 600)[0]
    exact = np.argsort(squared_distances(points[:100], points))[:, :10]
    assert 0.7 < (found[:, :, None] == exact[:, None]).any(axis=2).mean() < 1


def test_the_climb_and_the_saddles_follow_their_definitions(backend, rng):
    points, k = rng.normal(size=(60, 2)), 5
    squared = squared_distances(points, points)
    neighbors, distances = np.argsort(squared)[:, :20], np.sqrt(np.sort(squared)[:, :20]).astype("float32")
    heights, reaches = rng.integers(0, 9, 60).astype("float32"), rng.integers(0, 5, 60)
    radii = distances[:, 1 : k + 1].mean(axis=1)

    def climb(point, steps=0):
        higher = [
            n for n in neighbors[point, : reaches[point]] if (heights[n], -n) > (heights[point], -point)
        ]
        return climb(higher[0], steps + 1) if higher else (point, steps)

    def saddle(point, link):
        other = neighbors[point, link]
        shared = len({*neighbors[point, : k + 1]} & {*neighbors[other, : k + 1]})
        excess = max(distances[point, link] / LONG_LINK / radii[[point, other]].min(), 1)
        height = (
            heights[[point, other]].min() - 1.5 * np.log(excess) + OVERLAP_POWER * np.log((shared + 1) / 4)
        )
        return height if climb(point)[0] != climb(other)[0] else -np.inf

    peaks, steps = climb_graph(*map(backend.array, (heights, neighbors, reaches)))
    np.testing.assert_array_equal(
        np.c_[backend.host(peaks), backend.host(steps)], list(map(climb, range(60)))
    )
    graph = DensityGraph(*map(backend.array, (neighbors, distances, heights, radii)), k, 1.5, 4.0)
    expected = [[saddle(point, link) for link in range(20)] for point in range(60)]
    np.testing.assert_allclose(backend.host(measure_saddles(peaks, graph)), expected, atol=1e-5)


def test_hashes_are_uniform_on_a_lattice_and_the_same_everywhere(backend):
    rows = np.mgrid[-20:20, -20:20].reshape(2, -1).T * 1.0
    hashes = backend.host(hash_rows(backend.array(np.where(rows == 0, -0.0, rows))))
    np.testing.assert_array_equal(hashes, hash_rows(rows))
    assert len(np.unique(hashes)) == len(rows)
    np.testing.assert_allclose(np.sort(hashes) / HASH_RANGE, np.linspace(0, 1, len(rows)), atol=0.04)


def test_a_hill_sums_the_modes_that_joined_it():
    tree = build_merge_tree([5, 3, 4, 3, 1], [(0, 1), (1, 2), (1, 3)], [1, 2.5, 2.8])
    assert sum_over_hills(tree, [1, 2, 4, 8, 16]).tolist() == [15, 10, 14, 8, 16]
