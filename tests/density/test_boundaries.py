"""`kde` at the edges of its grid, and beside boundaries."""

import numpy as np
import pytest

import gpushift as gs
from tests.density import oracle
from tests.density.oracle import assert_near_peak


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_nothing_wraps_around(kernel):
    density = gs.kde(np.zeros(5000), 0.1, bounds=(0, 1), kernel=kernel)
    assert density.values[density.axes[0] > 0.7].max() == 0
    assert density.mass_outside == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
@pytest.mark.parametrize("method", ["fft", "exact"])
@pytest.mark.parametrize("bandwidth", [0.2, 0.9])
def test_boundaries_by_axis(rng, kernel, method, bandwidth):
    points = rng.random((40, 2)) ** 2 * [1, 2]
    options = {"bounds": [(0, 1), (0, 2)], "boundary": ["reflect", "periodic"], "kernel": kernel}
    density = gs.kde(
        points + [0, 4] * (rng.random((40, 1)) < 0.5), bandwidth, shape=(21, 31), method=method, **options
    )
    images = [
        points * [sign, 1] + [2 * i, 2 * j] for sign in (1, -1) for i in range(-2, 4) for j in range(-3, 4)
    ]
    expected = len(images) * oracle.exact(
        oracle.nodes(density.axes)[::4, ::5], np.vstack(images), bandwidth, kernel=kernel
    )
    assert_near_peak(density.values[::4, ::5].ravel(), expected, 5e-3)
    assert density.mass_outside < 1e-6
    assert density([[-0.1, 1], [0.5, 2.5]]).tolist() == [0, pytest.approx(density([0.5, 0.5]))]


@pytest.mark.parametrize("sign", [1, -1])
def test_one_boundary(backend, rng, sign):
    points = sign * rng.exponential(size=5000)
    density = gs.kde(
        backend.array(points), 0.1, bounds=(0, None) if sign > 0 else (None, 0), boundary="reflect"
    )
    axis = backend.host(density.axes[0])
    expected = 2 * oracle.exact(axis[::sign][::9], np.r_[points, -points], 0.1)
    assert axis[::sign][0] == 0
    assert_near_peak(backend.host(density.values)[::sign][::9], expected, 1e-3)


def test_reflection_without_bounds_is_at_the_ends_of_the_data(rng):
    points = rng.random(20_000)
    density = gs.kde(points, boundary="reflect")
    assert density.axes[0][[0, -1]].tolist() == [points.min(), points.max()]
    np.testing.assert_allclose(density.values, 1, atol=0.05)


@pytest.mark.parametrize("method", ["fft", "exact"])
@pytest.mark.parametrize("bounds", [(0, 1), (0, None)])
def test_boundaries_mirror_a_correlated_kernel(rng, method, bounds):
    points, matrix = rng.random((30, 2)) ** 3, [[0.02, 0.017], [0.017, 0.02]]
    density = gs.kde(points, matrix, bounds=bounds, boundary="reflect", shape=61, method=method)
    assert oracle.integral(density.values, density.axes) == pytest.approx(1, abs=1e-4)
    corner = oracle.nodes(density.axes)[:5, :5]
    folded = sum(oracle.exact(corner * [x, y], points, matrix) for x in (1, -1) for y in (1, -1))
    assert_near_peak(density.values[:5, :5].ravel(), folded, 1e-3)


@pytest.mark.parametrize("boundary", ["reflect", "periodic"])
def test_a_long_line_is_padded_as_a_short_one_is(backend, rng, boundary):
    points, options = backend.array(rng.random(2000)), {"bounds": (0, 1), "boundary": boundary}
    long, short = (backend.host(gs.kde(points, 0.004, shape=n, **options).values) for n in (8001, 1001))
    np.testing.assert_allclose(long[::8], short, atol=5e-3)
