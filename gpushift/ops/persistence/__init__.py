"""Merging the modes of a function by persistence (Chazal, Guibas, Oudot and Skraba 2013).

The input is a graph with a node for each mode's basin, and an edge where two basins meet. It is small, so
this runs on the host for every device, and takes and gives NumPy arrays.

>>> tree = build_merge_tree([5.0, 3.0, 4.0], [(0, 1), (1, 2)], [1.0, 2.5])
>>> tree.persistence.tolist()
[inf, 0.5, 3.0]
>>> merge_modes(tree, tree.persistence > 1).tolist()
[0, 2, 2]
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["MergeTree", "build_merge_tree", "merge_modes", "sum_over_hills"]


class MergeTree(NamedTuple):
    """As the level falls, the hills above it meet. At each meeting the lower peak dies: the elder rule."""

    heights: np.ndarray  # (modes,) float64
    saddles: np.ndarray  # (modes,) The level at which each dies, or -inf for the highest of a component.
    parents: np.ndarray  # (modes,) The peak of the hill that it then joins, or itself.
    edges: np.ndarray  # (deaths, 2) The edges at which modes die, highest first: a maximum spanning forest.

    @property
    def persistence(self) -> np.ndarray:
        """How far each mode stands above its saddle. Infinite for the highest of a component."""
        with np.errstate(invalid="ignore"):
            return np.where(self.saddles == -np.inf, np.inf, self.heights - self.saddles)


def build_merge_tree(heights: ArrayLike, edges: ArrayLike, saddles: ArrayLike) -> MergeTree:
    """The merge tree of modes with these `heights`, whose basins meet along (m, 2) `edges` at `saddles`.

    Edges may repeat, and may join a basin to itself. Of two equal peaks the first is the elder, and of two
    equal saddles the first is the higher.
    """
    from gpushift.ops.persistence import cpu  # Numba loads on first use.

    heights, saddles = np.array(heights, np.float64), np.asarray(saddles, np.float64)
    edges = np.asarray(edges, np.intp).reshape(len(saddles), 2)
    if edges.size and not 0 <= edges.min() <= edges.max() < len(heights):
        raise IndexError(f"the edges must join modes 0 to {len(heights) - 1}")
    order = np.argsort(-saddles, kind="stable")
    edges, modes = edges.take(order, axis=0), np.arange(len(heights))
    parents, deaths = modes.copy(), np.full(len(heights), -1, np.intp)
    cpu.apply_elder_rule(heights, edges, modes, parents, deaths)
    levels = np.append(saddles[order], -np.inf)
    return MergeTree(heights, levels[deaths], parents, edges.take(np.sort(deaths[deaths >= 0]), axis=0))


def merge_modes(tree: MergeTree, keep: ArrayLike) -> np.ndarray:
    """For each mode, the index of the kept mode that it joins, or -1 if its component has none.

    `keep` is any boolean mask of the modes. Basins merge across the highest saddle first, unless both sides
    already hold a kept mode. With ``tree.persistence > threshold`` that is the paper's algorithm, ToMATo.
    """
    from gpushift.ops.persistence import cpu

    keep = np.array(keep, bool).reshape(tree.heights.shape)
    roots = np.arange(len(keep))
    cpu.flood_from_kept(tree.edges, keep, roots)
    return np.where(keep[roots], roots, -1)


def sum_over_hills(tree: MergeTree, values: ArrayLike) -> np.ndarray:
    """For each mode, the sum of `values` over itself and the modes that have joined it when it dies."""
    from gpushift.ops.persistence import cpu

    sums = np.array(values, np.float64).reshape(tree.heights.shape)
    cpu.add_to_parents(np.argsort(-tree.heights, kind="stable")[::-1].copy(), tree.parents, sums)
    return sums
