"""The order in which an image's fragments merge, which can be cut at any scale or count."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.libraries import Array
from gpushift.ops.region_merge import number_components

# From an int32 label for each fragment, and a last one for missing pixels, to the image's labels.
Relabel = Callable[[np.ndarray], Array]


class MergeTree(NamedTuple):
    """A spanning forest of the fragments. Any set of its edges gives connected regions.

    An edge's level is the cost of its merge, or 0 if a side was below `min_size`, so that every cut keeps
    to that size. Levels need not rise towards the root: forcing them to makes fine cuts worse.
    """

    areas: np.ndarray  # Of the fragments.
    edges: np.ndarray  # int32 (merges, 2): two adjacent fragments, in the order of the merges.
    levels: np.ndarray  # float32 (merges,)
    unit: float  # The level of scale 1.

    def cut_at_scale(self, scale: float) -> np.ndarray:
        """Each fragment's region."""
        return self.join(self.levels < np.float32(min(self.unit * scale, float(np.finfo(np.float32).max))))

    def cut_at_count(self, n_regions: int) -> np.ndarray:
        merges = max(len(self.areas) - n_regions, np.count_nonzero(self.levels == 0))
        return self.join(np.argsort(self.levels, kind="stable")[:merges])

    def join(self, chosen: np.ndarray | slice) -> np.ndarray:
        return number_by_area(number_components(self.edges[chosen], len(self.areas)), self.areas)


class Hierarchy:
    """A tree and its fragments' pixels. The merges above the first cut are made only when they are needed."""

    def __init__(self, finish_tree: Callable[[], MergeTree], relabel: Relabel) -> None:
        self._finish_tree, self.relabel = finish_tree, relabel

    @cached_property
    def tree(self) -> MergeTree:
        tree = self._finish_tree()
        self._finish_tree = lambda: tree  # Lets go of the graph.
        return tree

    def to_state(self) -> dict[str, Any]:
        fragments, _ = label_pixels(np.arange(len(self.tree.areas), dtype=np.int32), self.relabel)
        return self.tree._asdict() | {"fragments": fragments}


def number_by_area(groups: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """The fragments' groups, numbered from 0, largest first, as int32. Group -1 stays -1."""
    totals = np.bincount(groups + 1, areas)[1:]
    numbers = np.full(len(totals) + 1, -1, np.int32)
    numbers[np.argsort(-totals, kind="stable")] = np.arange(len(totals))
    return numbers.take(groups)


def label_pixels(regions: np.ndarray, relabel: Relabel) -> tuple[Array, int]:
    """From each fragment's region, the image's labels and the number of regions."""
    return relabel(np.append(regions, np.int32(-1))), int(regions.max(initial=-1)) + 1
