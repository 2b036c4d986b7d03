"""Which mode a point belongs to. Labellers take coordinates, and can be pickled."""

from dataclasses import dataclass

from gpushift.backend.arrays import namespace, scatter, take_rows
from gpushift.backend.libraries import Array
from gpushift.clustering.summary import find_cells
from gpushift.ops.cells import cell_keys
from gpushift.ops.neighbors import nearest_neighbor
from gpushift.ops.spatial_index import SpatialIndex


@dataclass(frozen=True)
class Labeller:
    """Gives a point the mode of its cell's centroid, or else that of the nearest anchor."""

    anchors: SpatialIndex
    modes: Array  # Of each anchor.
    keys: Array | None = None  # Each anchor's cell.
    side: float = 0.0

    def __call__(self, coordinates: Array) -> Array:
        if self.keys is None:
            return take_rows(self.modes, nearest_neighbor(coordinates, self.anchors)[0])
        xp, index = namespace(coordinates), find_cells(cell_keys(coordinates, self.side), self.keys)
        new = xp.nonzero(index >= self.keys.shape[0])[0]  # synchronize
        if new.shape[0]:
            anchors = nearest_neighbor(take_rows(coordinates, new), self.anchors)[0]
            index = scatter(index, new, anchors - take_rows(index, new))
        return take_rows(self.modes, index)
