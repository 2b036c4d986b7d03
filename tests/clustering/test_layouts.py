"""Random shapes, types and strides through every path."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpushift as gs
from tests import backends
from tests.backends import CUDA, ONE_PER_PATH
from tests.clustering import oracles

# Hypothesis does not reset a fixture between examples, so these tests open the backend themselves.
every_backend_name = pytest.mark.parametrize("name", [*ONE_PER_PATH, "torch"])
LAYOUTS = {
    "plain": lambda backend, host: backend.array(host),
    "columns first": lambda backend, host: backend.array(host.T).T,
    "every other row": lambda backend, host: backend.array(host.repeat(2, axis=0))[::2],
    "some columns": lambda backend, host: backend.array(np.c_[host, host])[:, host.shape[1] :],
}
dtypes = st.sampled_from(["float64", "float32", "float16", "int64", "int16", "uint16", "uint8"])
layouts = st.sampled_from(list(LAYOUTS))
seeds = st.integers(0, 999)


def random_points(count, axes, dtype, seed):
    """Three clusters with a deviation of 6, in the range of every type."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(40, 200, (3, axes))[rng.integers(3, size=count)] + rng.normal(0, 6, (count, axes))
    return points.clip(0, 255).astype(dtype)


@every_backend_name
@settings(max_examples=12)
@given(
    count=st.integers(1, 90),
    axes=st.sampled_from([1, 2, 3, 7, 15]),
    width=st.sampled_from([1.07, 7.13, 19.31, 900.0]),
    dtype=dtypes,
    layout=layouts,
    seed=seeds,
)
def test_mean_shift_is_the_plain_algorithm(name, count, axes, width, dtype, layout, seed):
    axes = 2 if name in CUDA and axes < 9 else axes  # Each number of axes is another kernel to compile.
    points, width, rng = (
        random_points(count, axes, dtype, seed),
        width * axes**0.5,
        np.random.default_rng(seed),
    )
    weights, mask = rng.uniform(0.5, 1, count), np.r_[True, rng.random(count - 1) < 0.8]
    with backends.use(name) as backend:
        given_as = LAYOUTS[layout](backend, points)
        found = gs.mean_shift(given_as, width, weights=backend.array(weights), mask=backend.array(mask))
        centers, labels = backend.host(found.centers), backend.host(found.labels)
    expected = oracles.flat_modes(points[mask].astype(float), width, weights[mask])
    np.testing.assert_array_equal(labels >= 0, mask)
    np.testing.assert_allclose(centers[labels[mask]], expected, atol=1e-4)


@every_backend_name
@settings(max_examples=6)
@given(
    count=st.integers(1, 80),
    axes=st.integers(1, 4),
    side=st.sampled_from([4.13, 11.7]),
    dtype=dtypes,
    layout=layouts,
    seed=seeds,
)
def test_grid_blurring_is_the_plain_algorithm(name, count, axes, side, dtype, layout, seed):
    points = random_points(count, 2 if name in CUDA else axes, dtype, seed)
    with backends.use(name) as backend:
        found = gs.mean_shift(LAYOUTS[layout](backend, points), 1.5 * side, blurring="grid")
        moved = backend.host(found.centers)[backend.host(found.labels)]
    np.testing.assert_allclose(moved, oracles.grid_blurred(points.astype(float), side), atol=0.01 * side)


FAMILY = {
    "MeanShift": lambda points: gs.MeanShift(bandwidth=15.3).fit(points).cluster_centers_,
    "adaptive": lambda points: gs.mean_shift(points, 15.3, adaptive=True).centers,
    "blurring": lambda points: gs.mean_shift(points, 15.3, blurring=True).centers,
    "mode_tree": lambda points: gs.mode_tree(points, [8, 30]).centers[1],
    "ridges": lambda points: gs.ridges(points, 9, tol=0.01),
    "modal_regression": lambda points: gs.modal_regression(points[:, 0], points[:, 1], points[:2, 0], 9),
}


@every_backend_name
@pytest.mark.parametrize("member", FAMILY)
@settings(max_examples=3)
@given(count=st.integers(20, 50), dtype=dtypes, layout=layouts, seed=seeds)
def test_types_and_strides_change_no_result(name, member, count, dtype, layout, seed):
    points = random_points(count, 2, dtype, seed)
    expected = FAMILY[member](points.astype(float))
    with backends.use(name) as backend:
        found = backend.host(FAMILY[member](LAYOUTS[layout](backend, points)))
    np.testing.assert_allclose(found, expected, atol=1e-3)
