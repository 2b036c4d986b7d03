"""Which mode a point belongs to. Labellers take coordinates, and can be pickled."""

from dataclasses import dataclass

from gpushift.backend.arrays import namespace, rows_at, scatter
from gpushift.backend.libraries import Array
from gpushift.clustering.summary import find_cells
from gpushift.ops.cells import cell_keys
from gpushift.ops.cloud.portable import Cloud
from gpushift.ops.neighbors import nearest


@dataclass(frozen=True)
class Labeller:
    """Gives a point the mode of its cell's centroid, or else that of the nearest anchor."""

    anchors: Cloud
    modes: Array  # Of each anchor.
    keys: Array | None = None  # Each anchor's cell.
    side: float = 0.0

    def __call__(self, coordinates: Array) -> Array:
        if self.keys is None:
            return rows_at(self.modes, nearest(coordinates, self.anchors)[0])
        xp, index = namespace(coordinates), find_cells(cell_keys(coordinates, self.side), self.keys)
        new = xp.nonzero(index >= self.keys.shape[0])[0]  # synchronize
        if new.shape[0]:
            anchors = nearest(rows_at(coordinates, new), self.anchors)[0]
            index = scatter(index, new, anchors - rows_at(index, new))
        return rows_at(self.modes, index)
