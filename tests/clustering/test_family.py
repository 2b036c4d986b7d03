import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpushift as gs
from gpushift.core.kernels import SHIFT_KERNELS
from tests.backends import ONE_PER_PATH, TORCH, on
from tests.clustering import oracles
from tests.clustering.oracles import agreement, blobs, corners

every_path = on(*ONE_PER_PATH, "strict", "torch")
POINTS, TRUTH = blobs([50, 30, 20], [[0, 0], [9, 0], [0, 11]])


def tight_and_wide(size, axes=2, seed=0):
    centres = np.zeros((3, axes))
    centres[:, 0] = [0, 0.5, 20]
    return blobs([size + 2, size + 1, size], centres, [0.05, 0.05, 3.5], seed)


@given(
    size=st.sampled_from([100, 400]),
    axes=st.sampled_from([1, 2, 3, 10]),
    kernel=st.sampled_from(SHIFT_KERNELS),
    seed=st.integers(0, 99),
)
def test_adaptive_defaults_separate_tight_clusters_and_keep_a_wide_one(size, axes, kernel, seed):
    points, truth = tight_and_wide(size, axes, seed)
    assert agreement(gs.mean_shift(points, adaptive=True, kernel=kernel).labels, truth) > 0.99


def test_adaptive_does_what_no_single_bandwidth_can_at_any_size():
    points, truth = tight_and_wide(5000)
    found = gs.mean_shift(points, adaptive=True)
    assert len(found.sizes) == 3
    assert agreement(found.labels, truth) > 0.999
    assert (
        max(agreement(gs.mean_shift(points[:900], width).labels, truth[:900]) for width in (0.2, 0.4, 1, 8))
        < 0.8
    )


def test_adaptive_keeps_small_clusters_beside_a_large_one():
    points = blobs([6000, 61, 60], [[0, 0], [20, 0], [0, 20]])[0]
    assert gs.mean_shift(points, adaptive=True).sizes.tolist() == [6000, 61, 60]


@every_path
def test_adaptive_on_every_backend(backend):
    points, truth = tight_and_wide(40)
    np.testing.assert_array_equal(
        backend.host(gs.mean_shift(backend.array(points), 0.6, adaptive=True).labels), truth
    )


def test_a_pilot_gives_the_modes_of_the_adaptive_kde():
    centers = gs.mean_shift(POINTS, 1.0, kernel="gaussian", adaptive="pilot").centers
    density = gs.kde(POINTS, 1.0, adaptive=True, method="exact")
    assert len(centers) == 3
    for nudge in np.r_[np.eye(2), -np.eye(2)] * 0.03:
        assert (density(centers + nudge) < density(centers)).all()


def absorption_chances(points, centers, sizes, width):
    steps, count = oracles.window_weights(points, np.r_[points, centers], width, "gaussian"), len(points)
    steps[:, count:] *= 1 + 0.05 * sizes
    steps /= steps.sum(axis=1, keepdims=True)
    return np.linalg.solve(np.eye(count) - steps[:, :count], steps[:, count:])


@every_path
def test_memberships_are_the_absorption_chances(backend):
    points = blobs([50, 30], [[0, 0], [4, 0]])[0]
    found = gs.mean_shift(backend.array(points), 0.8, kernel="gaussian")
    expected = absorption_chances(points, backend.host(found.centers), backend.host(found.sizes), 0.8)
    np.testing.assert_allclose(backend.host(found.memberships(backend.array(points))), expected, atol=1e-4)


def test_memberships_on_patches_are_within_a_hundredth_of_those_on_the_points():
    points = blobs([350, 250], [[0, 0], [4.5, 0]])[0]
    found = gs.mean_shift(points, 0.7, kernel="gaussian")
    expected = absorption_chances(points, found.centers, found.sizes, 0.7)
    np.testing.assert_allclose(found.memberships(points), expected, atol=0.01)


@pytest.mark.parametrize("options", [{}, {"adaptive": True}, {"min_size": 5}], ids=str)
def test_memberships_stay_sharp_among_many_points(options):
    points = np.r_[blobs([6000, 6000], [[0, 0], [5, 0]])[0], [[0, 90]]]
    found = gs.mean_shift(points, **options)
    left = found.predict([0, 0])[0]
    shares = found.memberships([[0, 0], [2.5, 0], [5, 0], [0, 90], [1e200, 0]])
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(shares[:3, left], [1, 0.5, 0], atol=0.2)
    assert shares.min() >= 0


def test_memberships_of_an_image_are_zero_under_the_mask(rng):
    points, truth = blobs([40, 24], corners(2, 12, 1), 0.03)
    image, mask = points.reshape(8, 8, 12), np.eye(8) == 0
    shares = gs.mean_shift(image, metric="cosine", mask=mask).memberships(image, mask=mask)
    np.testing.assert_allclose(shares, np.eye(2)[truth].reshape(8, 8, 2) * mask[..., None], atol=1e-3)


@every_path
def test_a_mode_tree_follows_nested_clusters(backend):
    points, truth = blobs([24, 18, 12], [0, 2, 40], 0.05)
    tree = gs.mode_tree(backend.array(points), [50, 0.3, 2, 4, 8])
    assert (tree.counts, tree.stable_level) == ([3, 2, 2, 2, 1], 0)
    np.testing.assert_array_equal(backend.host(tree.parents[0]), [0, 0, 1])
    np.testing.assert_array_equal(backend.host(tree.sizes[1]), [42, 12])
    np.testing.assert_allclose(backend.host(tree.centers[0]).ravel(), [0, 2, 40], atol=0.05)
    np.testing.assert_allclose(backend.host(tree.lifetimes), np.log([np.inf, 2 / 0.3, 50 / 0.3]))
    np.testing.assert_array_equal(backend.host(tree.labels()), truth)
    np.testing.assert_array_equal(backend.host(tree.labels(2)), truth == 2)
    assert (
        repr(tree)
        == "<ModeTree: 3 to 1 modes over 5 bandwidths from 0.3 to 50; 3 at stable_level 0, bandwidth 0.3>"
    )


@pytest.mark.parametrize(
    ("points", "truth"), [(POINTS, TRUTH), blobs([300], [[0, 0]]), blobs([60, 50], corners(2, 20, 20))]
)
def test_automatic_levels_find_the_stable_clusters(points, truth):
    tree = gs.mode_tree(points)
    np.testing.assert_array_equal(tree.labels(), truth)
    assert tree.counts == sorted(tree.counts, reverse=True)
    level = tree.stable_level
    direct = gs.mean_shift(points, tree.bandwidths[level], kernel="gaussian")
    np.testing.assert_allclose(tree.centers[level], direct.centers, atol=1e-3)


@pytest.mark.parametrize("axes", [1, 2])
def test_the_tree_plot_joins_each_mode_to_its_parent(axes):
    from matplotlib.figure import Figure

    tree = gs.mode_tree(POINTS[:, :axes], [0.3, 1, 9])
    lower, upper = (np.array(part.get_segments()) for part in tree.plot(Figure().subplots()).collections[:2])
    np.testing.assert_allclose(lower[:, 1], upper[tree.parents[0], 0])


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


OUTLIERS = {
    "wide": lambda rng, count: rng.uniform(-50, 50, count),
    "close": lambda rng, count: rng.uniform(-12, 12, count),
    "one side": lambda rng, count: rng.uniform(0, 40, count),
    "bell": lambda rng, count: rng.normal(0, 15, count),
    "another structure": lambda rng, count: rng.normal(9, 0.7, count),
    "none": lambda rng, count: rng.normal(0, 1, count),
}


@pytest.mark.parametrize("outliers", OUTLIERS)
@pytest.mark.parametrize("count", [500, 20_000])
def test_robust_scale_is_within_30_percent_among_70_percent_outliers(outliers, count, rng):
    for unit in (1e-20, 1, 3e7):
        residuals = np.r_[rng.normal(size=count * 3 // 10), OUTLIERS[outliers](rng, count * 7 // 10)] * unit
        for given_as in (residuals, abs(residuals)):
            assert gs.robust_scale(given_as) / unit == pytest.approx(1, abs=0.3)


def test_robust_scale_stops_at_a_shallow_valley(rng):
    sets = [np.r_[rng.normal(size=90), rng.normal(6, 1, 210)] for _ in range(10)]
    scales = [gs.robust_scale(one * rng.choice([-1, 1], 300)) for one in sets]
    assert sum(abs(scale - 1) < 0.3 for scale in scales) >= 9


@every_path
def test_robust_scale_on_every_backend(backend, rng):
    residuals = np.r_[rng.normal(size=150), rng.uniform(-50, 50, 350)]
    assert gs.robust_scale(backend.array(residuals)) == pytest.approx(residuals[:150].std(), rel=0.15)


def test_robust_scale_of_awkward_residuals(rng):
    assert gs.robust_scale([2.0] * 9) == 0
    assert gs.robust_scale(rng.normal(0, 2, 2000).round()) == pytest.approx(2, rel=0.1)
    assert gs.robust_scale(rng.normal(1e9, 2, 2000)) == pytest.approx(2, rel=0.1)
    assert gs.robust_scale(np.r_[np.zeros(300), rng.uniform(-50, 50, 700)]) < 0.1
    mixed = np.r_[rng.normal(0, 2, 900), rng.normal(0, 0.1, 900)]
    assert gs.robust_scale(mixed, weights=np.arange(1800) < 900) == pytest.approx(2, rel=0.1)


@every_path
def test_blurring_matches_the_plain_iteration(backend):
    moved = POINTS
    for _ in range(20):
        pulls = oracles.window_weights(moved, moved, 2.5, "epanechnikov")
        moved = pulls @ moved / pulls.sum(axis=1, keepdims=True)
    found = gs.mean_shift(backend.array(POINTS), 2.5, blurring=True)
    np.testing.assert_allclose(backend.host(found.centers)[backend.host(found.labels)], moved, atol=0.01)


def evolve_one_at_a_time(points, radius):
    """The paper's loop: move the point whose step lowers the energy the most."""
    points = points.copy()
    while True:
        pulls = oracles.window_weights(points, points, radius, "epanechnikov")
        steps = pulls @ points / pulls.sum(axis=1, keepdims=True) - points
        gains = pulls.sum(axis=1) * (steps**2).sum(axis=1)
        if gains.max() < 1e-4:
            return points
        points[gains.argmax()] += steps[gains.argmax()]


@every_path
def test_evolving_finds_the_clusters_of_the_papers_loop(backend):
    points = POINTS[:40]
    found = gs.mean_shift(backend.array(points), 3, blurring="evolving")
    ends, labels = evolve_one_at_a_time(points, 3), backend.host(found.labels)
    np.testing.assert_array_equal(labels[:, None] == labels, oracles.squared_distances(ends, ends) < 0.01)
    assert found.n_iter > gs.mean_shift(points, 3, blurring=True).n_iter


@on(*ONE_PER_PATH, "strict")
def test_grid_blurring_reports_cells_that_still_move(backend):
    with pytest.warns(RuntimeWarning, match="did not converge"):
        stopped = gs.mean_shift(backend.array(POINTS), 3, blurring="grid", max_iter=2)
    assert (stopped.n_iter, stopped.converged) == (2, False)
    assert len(backend.host(gs.mean_shift(backend.array(POINTS), 3, blurring="grid").sizes)) == 3


@pytest.mark.parametrize("blurring", [True, "grid"])
@pytest.mark.parametrize("kernel", SHIFT_KERNELS)
def test_blurring_defaults_on_large_data(blurring, kernel):
    points, truth = blobs([9000, 6000, 300], corners(3, 3, 11))
    found = gs.mean_shift(points, kernel=kernel, blurring=blurring)
    assert agreement(found.labels, truth) > 0.999
    assert found.n_iter < 20


def plain_steps(points, weights, width, steps, cosine, blurring):
    project = (lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True)) if cosine else np.asarray
    moved = points = project(points)
    for _ in range(steps):
        source = moved if blurring else points
        pulls = oracles.window_weights(
            moved, source, 2 * np.sin(width / 2) if cosine else width, "gaussian", weights
        )
        moved = project(pulls @ source / pulls.sum(axis=1, keepdims=True))
    return moved


@pytest.mark.parametrize(("metric", "blurring"), [("euclidean", False), ("cosine", True)])
def test_fixed_steps_match_the_plain_iteration_in_batches(backend, metric, blurring, rng):
    points, weights = rng.normal(size=(2, 30, 3)), rng.random((2, 30)) * (np.arange(30) > 2)
    moved = gs.mean_shift_steps(
        backend.array(points), 0.7, 3, weights=backend.array(weights), metric=metric, blurring=blurring
    )
    expected = [
        plain_steps(*one, 0.7, 3, metric == "cosine", blurring) for one in zip(points, weights, strict=True)
    ]
    np.testing.assert_allclose(backend.host(moved), expected, atol=1e-5)


@on(*ONE_PER_PATH)
def test_no_steps_and_padding_of_zeros(backend):
    padded, weights = backend.array([[3.0, 4], [0, 0]]), backend.array([1, 0])
    for steps in (0, 2):
        moved = gs.mean_shift_steps(padded, 1.0, steps, weights=weights, metric="cosine")
        np.testing.assert_allclose(backend.host(moved)[0], [0.6, 0.8])


@on(*TORCH[:1], *TORCH[-1:])
@pytest.mark.parametrize(("metric", "blurring"), [("euclidean", False), ("cosine", True)])
def test_gradcheck_reaches_points_weights_and_bandwidth(backend, metric, blurring, rng):
    import torch

    inputs = [
        backend.array(part).requires_grad_()
        for part in (rng.normal(size=(2, 4, 3)), rng.uniform(0.5, 1, (2, 4)), 0.9)
    ]

    def layer(points, weights, bandwidth):
        return gs.mean_shift_steps(points, bandwidth, 2, weights=weights, metric=metric, blurring=blurring)

    assert torch.autograd.gradcheck(layer, inputs, fast_mode=True)


@on("torch")
def test_training_keeps_no_n_by_n_array_and_survives_offsets_and_autocast(backend):
    import torch

    points = (np.r_[POINTS, POINTS + np.array([5000, 0])] + 1e4).astype("float32")
    tensor, saved = backend.array(points).requires_grad_(), []
    with (
        torch.autocast("cpu"),
        torch.autograd.graph.saved_tensors_hooks(
            lambda kept: saved.append(kept.numel()) or kept, lambda kept: kept
        ),
    ):
        moved = gs.mean_shift_steps(tensor, 1.0, 3)
    moved.square().sum().backward()
    assert 0 < max(saved) <= 8 * len(points)
    assert tensor.grad.isfinite().all()
    np.testing.assert_allclose(
        backend.host(moved), plain_steps(points.astype(float), 1, 1.0, 3, False, False), atol=0.01
    )


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: gs.ridges(POINTS[:, 0], 1), "2 to 64 dimensions"),
        (lambda: gs.ridges(POINTS, 1, dimension=2), "at most 1"),
        (lambda: gs.mode_tree(POINTS, []), "list of 1"),
        (lambda: gs.mode_tree(POINTS, [1, -1]), "above 0"),
        (lambda: gs.mode_tree(POINTS, [1]).labels(1), "at most 0"),
        (lambda: gs.modal_regression([1, 2], [1, 2, 3], [1], 1), "y must be one number"),
        (lambda: gs.modal_regression([1, 2], [1, np.nan], [1], 1), "y must be finite, but row 1"),
        (lambda: gs.robust_scale(POINTS), r"shape \(n,\)"),
        (lambda: gs.robust_scale([]), "residuals is empty"),
        (lambda: gs.mean_shift(np.eye(7), 1, blurring="grid"), "up to 6 dimensions"),
        (lambda: gs.mean_shift_steps([[1, 0], [0, 0]], 1, metric="cosine"), "no direction"),
        (lambda: gs.mean_shift_steps(POINTS, 1, weights=[1]), "weights must have shape"),
        (lambda: gs.mean_shift(np.arange(10_001), 0.1).memberships([0]), "at most 10,000"),
        (lambda: gs.robust_scale(np.ma.masked_all(5)), "every point is masked"),
    ],
)
def test_bad_input_names_the_cause(call, complaint):
    with pytest.raises(ValueError, match=complaint):
        call()


@pytest.mark.parametrize(("count", "noise"), [(400, 0.1), (3000, 0.02)])
def test_ridges_and_modal_regression_choose_their_bandwidths(rng, count, noise):
    angles, scales = rng.uniform(0, 2 * np.pi, count), np.array([1, 1000])
    ring = np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, noise, (count, 2))
    radii = np.hypot(*(gs.ridges(ring * scales, seeds=ring[:200] * scales) / scales).T)
    assert np.sqrt(np.mean((radii - 1) ** 2)) < noise / 2
    y, at = np.sin(angles) + rng.choice([-2, 2], count) + rng.normal(0, noise, count), np.linspace(1, 5, 9)
    branches = np.sort(gs.modal_regression(angles, y, at), axis=1)
    np.testing.assert_allclose(branches, np.sin(at)[:, None] + [-2, 2], atol=2.5 * noise)
    with pytest.raises(ValueError, match="'auto'"):
        gs.ridges(ring, "scott")
