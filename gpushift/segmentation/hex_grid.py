"""A compactness prior for `n_regions`: faint edges along a hexagonal grid, which divide flat areas.

The sites lie on two rectangular lattices, offset from each other by half a period. Their Voronoi cells are
hexagons in an image, and truncated octahedra in a volume.
"""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import move_like, namespace
from gpushift.backend.libraries import Array

_PHASES = np.array([[0.25], [0.75]])  # Of the two lattices, in periods.


class HexGridPrior(NamedTuple):
    periods: tuple[float, ...]  # The lattices' spacing along z, y and x, in pixels.
    aspect: tuple[float, ...]  # A voxel's sides.
    link_weight: int  # Added to each link between two sites' pixels,
    edge_strength: float  # and this to the link's first pixel.

    def color_sites(self, origin: tuple[int, ...], like: Array) -> Array:
        """A 4-coloring of the Voronoi cells, for a (z, y, x) block at `origin`.

        A site's color is its lattice and the parity of its indices, so neighbors differ where their sites do.
        """
        margin, first, second = 0, 0, 2  # The margin is how much nearer the first lattice is, squared.
        for axis, (period, start, length) in enumerate(zip(self.periods, origin, like.shape, strict=True)):
            along = [length if k == axis else 1 for k in range(3)]
            in_periods = (np.arange(start, start + length) + 0.5) / period - _PHASES
            sites = np.rint(in_periods)
            squares = ((in_periods - sites) * period * self.aspect[axis]) ** 2
            margin = margin + move_like((squares[1] - squares[0]).astype(np.float32).reshape(along), like)
            odd = move_like((sites % 2).astype(np.int8).reshape(2, *along), like)
            first, second = first ^ odd[0, ...], second ^ odd[1, ...]
        return namespace(like).where(margin > 0, first, second)


def fit_periods(
    shape: tuple[int, ...], sides: tuple[float, ...], pixels_per_site: float
) -> tuple[float, ...]:
    """Periods that divide a (z, y, x) shape evenly, and give a site at most about this many pixels."""
    regular = (1, math.sqrt(3) if shape[0] == 1 else 1, 1)  # The periods of regular hexagons.
    aspect = [period / side for period, side in zip(regular, sides, strict=True)]
    periods, volume = [0.0] * 3, 2 * pixels_per_site  # A period holds one site of each lattice.
    axes = sorted(range(3), key=shape.__getitem__)
    while axes:  # The shortest axis loses most by rounding, and the longer ones make up for it.
        side = (volume / math.prod(aspect[axis] for axis in axes)) ** (1 / len(axes))
        axis = axes.pop(0)
        count = shape[axis] / (side * aspect[axis])
        periods[axis] = shape[axis] / (max(1, round(count)) if axes else math.ceil(count))
        volume /= periods[axis]
    return tuple(periods)
