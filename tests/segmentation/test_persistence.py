"""The merge tree, against definitions that are written out plainly."""

import numpy as np
import pytest

from gpushift.ops.persistence import build_merge_tree, merge_modes


def make_graph(seed, *, ties):
    """Often disconnected, with repeated edges and loops."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 25)
    edges = rng.integers(0, count, (rng.integers(0, 3 * count), 2))
    heights = rng.integers(0, 4, count) if ties else rng.normal(size=count)
    dips = rng.integers(0, 3, len(edges)) if ties else rng.exponential(size=len(edges))
    return heights.astype(float), edges, heights[edges].min(axis=1) - dips


def find_best_passes(count, edges, saddles):
    """Between each two modes, the highest level at which a path joins them, by Floyd and Warshall."""
    passes = np.where(np.eye(count, dtype=bool), np.inf, -np.inf)
    for (first, second), saddle in zip(edges, saddles, strict=True):
        passes[first, second] = passes[second, first] = max(passes[first, second], saddle)
    for via in range(count):
        passes = np.maximum(passes, np.minimum(passes[:, via, None], passes[via]))
    return passes


def run_tomato(heights, edges, saddles, threshold):
    peaks = np.arange(len(heights))
    for edge in np.argsort(-saddles):
        low, high = sorted(peaks[edges[edge]], key=lambda mode: heights[mode])
        if heights[low] - saddles[edge] <= threshold:
            peaks[peaks == low] = high
    return peaks


@pytest.mark.parametrize("ties", [False, True])
def test_a_saddle_is_the_best_pass_to_an_elder(ties):
    for seed in range(60):
        heights, edges, saddles = make_graph(seed, ties=ties)
        tree, passes = (
            build_merge_tree(heights, edges, saddles),
            find_best_passes(len(heights), edges, saddles),
        )
        by_age = np.argsort(-heights, kind="stable")
        for rank, mode in enumerate(by_age):
            saddle = passes[mode, by_age[:rank]].max(initial=-np.inf)
            assert (tree.saddles[mode], tree.persistence[mode]) == (saddle, heights[mode] - saddle)
            if saddle == -np.inf:
                assert tree.parents[mode] == mode
            elif not ties:
                assert tree.parents[mode] == by_age[passes[mode, by_age] >= saddle][0]


@pytest.mark.parametrize("threshold", [0.0, 0.3, 1.0, 100.0])
def test_a_threshold_gives_the_published_algorithm(threshold):
    for seed in range(60):
        graph = make_graph(seed, ties=False)
        tree = build_merge_tree(*graph)
        assert (
            merge_modes(tree, tree.persistence > threshold).tolist() == run_tomato(*graph, threshold).tolist()
        )


@pytest.mark.parametrize("ties", [False, True])
def test_any_modes_can_be_kept_and_the_rest_join_over_their_best_pass(ties):
    for seed in range(60):
        heights, edges, saddles = make_graph(seed, ties=ties)
        keep = np.random.default_rng(seed).random(len(heights)) < 0.3
        labels = merge_modes(build_merge_tree(heights, edges, saddles), keep)
        best = find_best_passes(len(heights), edges, saddles)[:, keep].max(axis=1, initial=-np.inf)
        is_inner = labels[edges[:, 0]] == labels[edges[:, 1]]
        inner = find_best_passes(len(heights), edges[is_inner], saddles[is_inner])
        joined = np.flatnonzero(labels >= 0)
        assert joined.tolist() == np.flatnonzero(best > -np.inf).tolist()
        assert keep[labels[joined]].all()
        assert inner[joined, labels[joined]].tolist() == best[joined].tolist()


def test_an_empty_graph_and_a_bad_edge():
    assert merge_modes(build_merge_tree([], [], []), []).shape == (0,)
    with pytest.raises(IndexError, match="modes 0 to 1"):
        build_merge_tree([1, 2], [(0, 2)], [0])
