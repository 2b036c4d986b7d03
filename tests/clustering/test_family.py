import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpushift as gs
from gpushift.core.kernels import SHIFT_KERNELS
from tests.backends import ONE_PER_PATH, TORCH, every_path, on
from tests.clustering import oracles
from tests.clustering.oracles import agreement, blobs, corners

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
