import numpy as np
import pytest

import gpushift as gs
from tests.backends import every_path
from tests.clustering import oracles


def plain_ridges(points, width):
    positions = points.copy()
    for _ in range(40):
        pulls = oracles.window_weights(positions, points, width, "gaussian")
        offsets = points - positions[:, None]
        density, gradient = pulls.sum(axis=1), np.einsum("ij,ijk->ik", pulls, offsets)
        hessian = np.einsum("ij,ijk,ijl->ikl", pulls, offsets, offsets) / density[:, None, None]
        shift = gradient / density[:, None]
        across = np.linalg.eigh(hessian - shift[:, :, None] * shift[:, None])[1][:, :, 0]
        positions += across * np.sum(across * shift, axis=1, keepdims=True)
    return positions


def ring(count, rng):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.c_[np.cos(angles), np.sin(angles)] * rng.normal(1, 0.05, (count, 1))


@every_path
def test_ridges_match_the_plain_iteration(backend, rng):
    points = ring(80, rng)
    moved = backend.host(gs.ridges(backend.array(points + 1e7), 0.2, tol=1e-5)) - 1e7
    np.testing.assert_allclose(moved, plain_ridges(points, 0.2), atol=1e-4)


@pytest.mark.parametrize("count", [2000, 30_000])
def test_a_noisy_ring_becomes_a_circle_without_sliding_along_it(count, rng):
    points = ring(count, rng).astype("float32")
    moved = gs.ridges(points, 0.1)
    np.testing.assert_allclose(np.hypot(*moved.T), 1, atol=0.025)
    assert abs(np.angle((moved @ [1, 1j]) / (points @ [1, 1j]))).max() < 0.03
    assert moved.dtype == np.float32


@pytest.mark.parametrize("axes", [3, 14])
def test_a_noisy_sheet_becomes_a_plane(axes, rng):
    points = np.c_[rng.uniform(-3, 3, (900, 2)), rng.normal(0, 0.1, (900, axes - 2))]
    seeds = points[abs(points).max(axis=1) < 2][:50]
    moved = gs.ridges(points, 0.6, dimension=2, seeds=seeds)
    np.testing.assert_allclose(moved, seeds * (np.arange(axes) < 2), atol=0.05)


def branches(count, rng):
    x = rng.uniform(0, 6, count)
    return x, np.where(rng.random(count) < 0.7, np.sin(x), x - 8) + rng.normal(0, 0.1, count)


@every_path
def test_modal_regression_finds_the_peaks_of_the_conditional_density(backend, rng):
    (x, y), at, grid = branches(300, rng), np.array([1, 3.0, 5, 60]), np.arange(-9, 3, 0.002)
    modes = backend.host(gs.modal_regression(*map(backend.array, (x, y, at)), [0.3, 0.4]))
    assert modes.shape == (4, 2)
    assert np.isnan(modes[3]).all()
    for place, row in zip(at[:3], modes, strict=False):
        density = np.exp(-0.5 * ((grid[:, None] - y) / 0.4) ** 2) @ np.exp(-0.5 * ((x - place) / 0.3) ** 2)
        peaks = 1 + np.flatnonzero((density[1:-1] > density[:-2]) & (density[1:-1] > density[2:]))
        np.testing.assert_allclose(row, grid[peaks[np.argsort(-density[peaks])]], atol=0.002)


@pytest.mark.parametrize("bandwidth", [0.15, [[0.02, 0.01], [0.01, 0.03]]])
def test_modal_regression_follows_both_branches_of_large_data(bandwidth, rng):
    (x, y), at = branches(40_000, rng), np.linspace(0.6, 5.4, 30)
    modes = gs.modal_regression(x + 1.7e9, y, at + 1.7e9, bandwidth)
    np.testing.assert_allclose(modes, np.c_[np.sin(at), at - 8], atol=0.04)


def test_modal_regression_with_two_predictors_padding_and_masks(rng):
    x = rng.uniform(0, 4, (3000, 2))
    y = x.sum(axis=1) + 10 * ((x[:, 0] > 2) & (rng.random(3000) < 0.3))
    y = np.ma.masked_invalid(np.r_[np.nan, y[1:]])
    modes = gs.modal_regression(x, y, [[1, 2], [3, 2]], [0.2, 0.5])
    np.testing.assert_allclose(modes, [[3, np.nan], [5, 15]], atol=0.15)
    assert gs.modal_regression(x, y, [[3, 2]], [0.2, 0.5], min_height=0.9).shape == (1, 1)
    assert gs.modal_regression(x, y, np.empty((0, 2)), 0.5).shape == (0, 1)


@pytest.mark.parametrize(("count", "noise"), [(400, 0.1), (3000, 0.02)])
def test_ridges_and_modal_regression_choose_their_bandwidths(rng, count, noise):
    angles, scales = rng.uniform(0, 2 * np.pi, count), np.array([1, 1000])
    points = np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, noise, (count, 2))
    radii = np.hypot(*(gs.ridges(points * scales, seeds=points[:200] * scales) / scales).T)
    assert np.sqrt(np.mean((radii - 1) ** 2)) < noise / 2
    y, at = np.sin(angles) + rng.choice([-2, 2], count) + rng.normal(0, noise, count), np.linspace(1, 5, 9)
    modes = np.sort(gs.modal_regression(angles, y, at), axis=1)
    np.testing.assert_allclose(modes, np.sin(at)[:, None] + [-2, 2], atol=2.5 * noise)
    with pytest.raises(ValueError, match="'auto'"):
        gs.ridges(points, "scott")
