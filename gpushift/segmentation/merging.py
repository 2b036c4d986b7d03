"""The order in which regions merge. It sees the graph of fragments alone, and runs on the host."""

import math

import numpy as np

from gpushift.ops.region_merge import cpu_costs, cpu_graph
from gpushift.ops.region_merge.cpu_costs import AREA, SIZE_EXPONENT
from gpushift.ops.region_sums import border_ends
from gpushift.segmentation.fragments import Levels
from gpushift.segmentation.planning import Request, growth

_THRESHOLD = 23_000.0
_SHARE_PER_ROUND = 0.25


def merge(graph: Levels, request: Request) -> tuple[np.ndarray, int]:
    """Each fragment's region, numbered largest first, and how many there are.

    Borders go, cheapest first, up to the scale's threshold or else down to `n_regions`. So do those of
    regions below `min_size`.
    """
    if request.n_regions is None:
        forest = _Forest(graph, (0.5, math.inf))
        forest.merge(threshold=_THRESHOLD * request.scale * growth(math.prod(request.shape)) ** SIZE_EXPONENT)
        forest.merge(below=request.min_size)
    else:  # Someone who asks for a few regions means no speck, and for hundreds, regions of like size.
        mean = float(graph.sums[0].sum()) / request.n_regions
        forest = _Forest(graph, (mean / 30, mean / request.regularity))
        forest.merge(below=request.min_size)
        forest.merge(down_to=request.n_regions)
    return forest.numbered()


class _Forest:
    """Regions as trees of fragments. A root holds its region's sums. The graph's borders are overwritten."""

    def __init__(self, graph: Levels, areas: tuple[float, float]) -> None:
        self.count, self.scales, self.areas = len(graph.sums[0]), graph.border_scales, areas
        self.parent = np.arange(self.count, dtype=np.uint32)
        self.borders, self.spare = graph.borders, np.empty_like(graph.borders)
        keys, lengths = self.borders[:, 0].copy(), self.borders[:, 1].astype(float)
        area, colors = graph.sums[0], graph.sums[3:]
        perimeter = sum(np.bincount(ends, lengths, self.count) for ends in border_ends(keys))
        self.sums = np.array([area, perimeter, sum(c * c for c in colors) / area, *graph.sums[1:]]).T.copy()
        self.traits = cpu_costs.blank_traits(self.sums)
        cpu_costs.describe(self.sums, self.traits, np.arange(self.count))
        if (keys[1:] == keys[:-1]).any():  # Threads and tiles may each have had a part of a border.
            self._contract()

    def merge(self, *, threshold: float = math.inf, below: int | None = None, down_to: int = 1) -> None:
        """Take a share of the borders at a time: a priority queue would reprice a hub's at every merge."""
        too_dear = cpu_costs.offer_at(threshold)
        while self.count > down_to:
            offers = cpu_costs.offers(self.traits, self.borders, self.scales, self.areas)
            share = int(len(offers) * _SHARE_PER_ROUND) + 1
            if below is not None:
                offers = offers[
                    np.minimum(*(self.sums[ends, AREA] for ends in border_ends(self.borders[:, 0]))) < below
                ]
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
