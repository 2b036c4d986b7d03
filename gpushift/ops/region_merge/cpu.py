"""A region adjacency graph that is contracted round by round."""

import numpy as np

from gpushift.ops.region_merge import cpu_costs, cpu_graph
from gpushift.ops.region_merge.portable import AREA, MergeCostParams
from gpushift.ops.region_sums import KEY, unpack_keys


class RegionForest:
    """Regions as union-find trees of fragments. A root's row of `sums` is that of its whole region.

    It overwrites `sums`, from `tabulate_regions`, and `borders`, from `sum_borders` and sorted by key.
    """

    def __init__(self, sums: np.ndarray, borders: np.ndarray, params: MergeCostParams) -> None:
        self.count, self.sums, self.borders, self.params = len(sums), sums, borders, params
        self._parent, self._spare = np.arange(self.count, dtype=np.uint32), np.empty_like(borders)
        self._features = cpu_costs.allocate_features(sums)
        cpu_costs.update_features(sums, self._features, np.arange(self.count))
        if (borders[1:, KEY] == borders[:-1, KEY]).any():  # Threads and tiles split borders.
            self._contract()

    def compute_cost_keys(self) -> np.ndarray:
        """One for each border, as `make_cost_key` describes them."""
        return cpu_costs.compute_cost_keys(self._features, self.borders, self.params)

    def find_smaller_areas(self) -> np.ndarray:
        """For each border, the area of the smaller of its regions."""
        return np.minimum(*(self.sums[ends, AREA] for ends in unpack_keys(self.borders[:, KEY])))

    def merge(self, cost_keys: np.ndarray, max_merges: int) -> None:
        """Remove these borders in order, except those whose cost an earlier one has made stale."""
        has_grown = np.zeros(len(self._parent), bool)
        self.count -= cpu_graph.unite(self.sums, self._parent, self.borders, cost_keys, max_merges, has_grown)
        self._contract()
        cpu_costs.update_features(self.sums, self._features, has_grown.nonzero()[0])

    def label_fragments(self) -> np.ndarray:
        """Each fragment's region, as int32 from 0, largest first."""
        root = self._parent.astype(np.intp)
        while not np.array_equal(above := root[root], root):
            root = above
        roots = np.flatnonzero(root == np.arange(len(root)))
        label = np.empty(len(root), np.int32)
        label[roots[np.argsort(-self.sums[roots, AREA], kind="stable")]] = np.arange(len(roots))
        return label[root]

    def _contract(self) -> None:
        kept = cpu_graph.contract(self.borders, self._parent, self.sums, self._spare)
        self.borders, self._spare = kept, self.borders
