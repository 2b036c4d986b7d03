"""`mean_shift` on so many points that it runs on a coreset of them."""

import pickle
import tracemalloc
from functools import cache

import numpy as np
import pytest

import gpushift as gs
from tests.backends import on
from tests.clustering import oracles
from tests.clustering.oracles import agreement, blobs, corners


@cache
def large(axes):
    return blobs([6000, 4500, 60], corners(3, axes, 12) if axes > 2 else [[0, 0], [4.5, 0], [0, 12]])


@on("numpy", "strict")
@pytest.mark.parametrize(("axes", "kernel", "width"), [(2, "epanechnikov", 2.0), (20, "epanechnikov", 7.0)])
def test_large_data_has_the_modes_of_all_its_points(backend, axes, kernel, width, rng):
    check_large(backend, axes, kernel, width, rng)


@on("numpy")
@pytest.mark.parametrize(("axes", "kernel", "width"), [(2, "gaussian", 1.5), (20, "biweight", 8.0)])
def test_large_data_under_smooth_kernels(backend, axes, kernel, width, rng):
    check_large(backend, axes, kernel, width, rng)


def check_large(backend, axes, kernel, width, rng):
    points, weights = large(axes)[0], rng.uniform(0.5, 1, 10_560)
    found = gs.mean_shift(backend.array(points), width, kernel=kernel, weights=backend.array(weights))
    centers, labels = backend.host(found.centers), backend.host(found.labels)
    assert len(centers) == 3
    moved = oracles.climb(centers, points, width, kernel, weights, max_steps=1)[0]
    assert np.linalg.norm(moved - centers, axis=1).max() <= 1e-3 * width
    ends = oracles.climb(points[:40], points, width, kernel, weights, tolerance=0.01)[0]
    np.testing.assert_array_equal(labels[:40], oracles.squared_distances(ends, centers).argmin(axis=1))
    again = (pickle.loads(pickle.dumps(found)) if backend.name == "numpy" else found).predict(
        backend.array(points[::7])
    )
    np.testing.assert_array_equal(backend.host(again), labels[::7])


def test_the_coreset_gives_nearly_the_labels_of_every_seed():
    points = large(2)[0]
    assert (
        np.mean(gs.mean_shift(points, 2.0).labels == gs.mean_shift(points, 2.0, seeds="all").labels) > 0.998
    )


def test_many_modes_are_refined_too():
    points, truth = blobs([60] * 225, np.mgrid[:15, :15].reshape(2, -1).T * 30)
    found = gs.mean_shift(points, 9)
    means = [points[found.labels == label].mean(axis=0) for label in range(225)]
    np.testing.assert_allclose(found.centers, means, atol=1e-9)
    assert agreement(found.labels, truth) == 1


@pytest.mark.parametrize(
    ("size", "dtype", "bandwidth"),
    [(50_000, "float64", 2.2), (1_000_000, "float32", 2.2), (1_000_000, "float32", "auto")],
)
def test_memory_is_within_three_times_the_input(size, dtype, bandwidth):
    points = blobs([size] * 2, [[0, 0], [9, 0]])[0].astype(dtype)
    gs.mean_shift(points[:20_000], bandwidth)
    tracemalloc.start()
    with gs.config(workers=2):
        found = gs.mean_shift(points, bandwidth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.sizes) == 2
    assert peak < 3 * points.nbytes
