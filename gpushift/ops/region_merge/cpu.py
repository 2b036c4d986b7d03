"""A region adjacency graph that is contracted round by round."""

import numpy as np

from gpushift.ops.region_merge import cpu_costs, cpu_graph
from gpushift.ops.region_merge.portable import AREA, MergeCostParams
from gpushift.ops.region_sums import KEY, unpack_keys


class RegionForest:
    """Regions as union-find trees of fragments. A root's row of `sums` is that of its whole region.

    It overwrites `sums`, from `tabulate_regions`, `borders`, from `sum_borders` and sorted by key, and the
    int32 `markers`, which are 0 for a fragment that has none.
    """

    def __init__(
        self,
        sums: np.ndarray,
        borders: np.ndarray,
        markers: np.ndarray,
        params: MergeCostParams,
        min_size: int,
    ) -> None:
        self.count, self.sums, self.borders, self.params = len(sums), sums, borders, params
        self._markers, self._min_size, self._scalars = markers, min_size, cpu_costs.flatten(params)
        self._parent, self._spare = np.arange(self.count, dtype=np.uint32), np.empty_like(borders)
        self._sources = borders[:, KEY].copy()  # For each border, the key of two fragments that meet on it.
        self._merges = np.empty((self.count, 2), np.int64)
        self._features = cpu_costs.allocate_features(sums)
        cpu_costs.update_features(sums, self._features, np.arange(self.count), self._scalars)
        if (self._sources[1:] == self._sources[:-1]).any():  # Threads and tiles split borders.
            self._contract()

    def compute_cost_keys(self) -> np.ndarray:
        """One for each border, as `make_cost_key` describes them."""
        return cpu_costs.compute_cost_keys(self._features, self.borders, self._scalars)

    def find_smaller_areas(self) -> np.ndarray:
        """For each border, the area of the smaller of its regions."""
        return np.minimum(*(self.sums[ends, AREA] for ends in unpack_keys(self.borders[:, KEY])))

    def find_removable(self) -> np.ndarray:
        """For each border, false if it lies between two different markers."""
        first, second = (self._markers[ends] for ends in unpack_keys(self.borders[:, KEY]))
        return (first == second) | (first == 0) | (second == 0)

    def merge(self, cost_keys: np.ndarray, max_merges: int) -> None:
        """Remove these borders in order, except those whose cost an earlier one has made stale."""
        has_grown = np.zeros(len(self._parent), bool)
        merges = self._merges[len(self._parent) - self.count :][:max_merges]
        graph = self.sums, self._parent, self._markers, self.borders
        count = cpu_graph.unite(*graph, cost_keys, self._min_size, merges, has_grown)
        merges[:count, 0] = self._sources.take(merges[:count, 0])
        self.count -= count
        self._contract()
        cpu_costs.update_features(self.sums, self._features, has_grown.nonzero()[0], self._scalars)

    def list_merges(self) -> tuple[np.ndarray, np.ndarray]:
        """In order, the two fragments at which each merge took place, (merges, 2), and its float32 level."""
        keys, levels = self._merges[: len(self._parent) - self.count].T
        return np.stack(unpack_keys(keys), axis=1).astype(np.int32), levels.astype(np.int32).view(np.float32)

    def restart(self, params: MergeCostParams) -> None:
        """Go on with other costs, and let go of the room that the first rounds needed."""
        self.params, self._scalars = params, cpu_costs.flatten(params)
        self.borders, self._spare = self.borders.copy(), np.empty_like(self.borders)

    def _contract(self) -> None:
        kept, self._sources = cpu_graph.contract(
            self.borders, self._sources, self._parent, self.sums, self._spare
        )
        self.borders, self._spare = kept, self.borders
