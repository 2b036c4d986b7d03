"""The order in which regions merge. It sees the graph of fragments alone, and runs on the host."""

import math

import numpy as np

from gpushift.ops.merge import cpu_costs, cpu_graph
from gpushift.ops.merge.cpu_costs import AREA
from gpushift.segmentation.fragments import Levels

_SHARE_A_ROUND = 0.25


def merge(graph: Levels, *, threshold: float, n_regions: int | None, min_size: int) -> tuple[np.ndarray, int]:
    """Each fragment's region, numbered largest first, and how many there are.

    Borders go, cheapest first, up to the threshold or else down to `n_regions`. So do those of regions
    below `min_size`.
    """
    forest = _Forest(graph, _fitting_areas(graph.sums[0].sum(), n_regions))
    if n_regions is None:
        forest.merge(threshold=threshold)
    forest.merge(below=min_size)
    if n_regions is not None:
        forest.merge(down_to=n_regions)
    return forest.numbered()


def _fitting_areas(pixels: float, n_regions: int | None) -> tuple[float, float]:
    """Someone who asks for a few regions means no speck, and for hundreds, superpixels of like size."""
    if n_regions is None:
        return 0.5, math.inf
    mean = float(pixels) / n_regions
    return mean / 30, mean * max(4, 1000 / n_regions)


class _Forest:
    """Regions as trees of fragments. A root holds its region's sums."""

    def __init__(self, graph: Levels, areas: tuple[float, float]) -> None:
        self.count, self.scales, self.areas = len(graph.sums[0]), graph.border_scales, areas
        self.parent = np.arange(self.count, dtype=np.uint32)
        # In one order, so that ties do not depend on the order in which the rows came.
        self.borders = graph.borders.take(np.argsort(graph.borders[:, 0], kind="stable"), axis=0)
        self.spare = np.empty_like(self.borders)
        keys, lengths = self.borders[:, 0].copy(), self.borders[:, 1].astype(float)
        low = keys // self.count
        high = keys - low * self.count
        self.borders[:, 0] = low << 32 | high
        area, colors = graph.sums[0], graph.sums[3:]
        perimeter = np.bincount(low, lengths, self.count) + np.bincount(high, lengths, self.count)
        self.sums = np.column_stack(
            [area, perimeter, sum(color**2 for color in colors) / area, *graph.sums[1:]]
        )
        self.traits = cpu_costs.blank_traits(self.sums)
        cpu_costs.describe(self.sums, self.traits, np.arange(self.count))
        if (keys[1:] == keys[:-1]).any():  # Threads and tiles may each have had a part of a border.
            self._contract()

    def merge(self, *, threshold: float = math.inf, below: int | None = None, down_to: int = 1) -> None:
        """Take a share of the borders at a time: a priority queue would reprice a hub's at every merge."""
        too_dear = cpu_costs.offer_at(threshold)
        while self.count > down_to:
            offers = cpu_costs.offers(self.traits, self.borders, self.scales, self.areas)
            share = int(len(offers) * _SHARE_A_ROUND) + 1
            if below is not None:
                offers = offers[self.sums[np.divmod(self.borders[:, 0], 2**32), AREA].min(axis=0) < below]
            if share < len(offers):
                offers.partition(share)
            offers = np.sort(offers[:share])
            offers = offers[: offers.searchsorted(too_dear)]
            if not len(offers):
                return
            grown, most = np.zeros(len(self.parent), bool), self.count - down_to
            self.count -= cpu_graph.unite(self.sums, self.parent, self.borders, offers, most, grown)
            self._contract()
            cpu_costs.describe(self.sums, self.traits, grown.nonzero()[0])

    def _contract(self) -> None:
        kept = cpu_graph.contract(self.borders, self.parent, self.sums, self.spare)
        self.borders, self.spare = kept, self.borders

    def numbered(self) -> tuple[np.ndarray, int]:
        root = self.parent.astype(np.intp)
        while not np.array_equal(above := root[root], root):
            root = above
        roots = np.flatnonzero(root == np.arange(len(root)))
        number = np.empty(len(root), np.int32)
        number[roots[np.argsort(-self.sums[roots, AREA], kind="stable")]] = np.arange(len(roots))
        return number[root], len(roots)
