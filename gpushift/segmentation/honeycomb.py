"""Faint walls that divide flat areas when a count of regions is asked for.

The sites lie on two rectangular lattices, one through the middles of the other. The pixels nearest to each
form hexagons in an image, and truncated octahedra in a volume.
"""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import move_like, namespace
from gpushift.backend.libraries import Array


class Honeycomb(NamedTuple):
    periods: tuple[float, ...]  # The lattices' spacing along z, y and x.
    step: int  # What a wall adds to the weight of a link,
    relief: int  # and to the relief of the pixel before it.

    @classmethod
    def fitted(cls, shape: tuple[int, ...], area: float, step: int, relief: int) -> "Honeycomb":
        """With whole periods along z, y and x, and a site for each `area` pixels or a little less."""
        stretches, periods, room = (1, math.sqrt(3) if shape[0] == 1 else 1, 1), [0.0] * 3, 2 * area
        axes = sorted(range(3), key=shape.__getitem__)
        while axes:  # The shortest axis has the least choice, and the others make up for it.
            side = (room / math.prod(stretches[axis] for axis in axes)) ** (1 / len(axes))
            axis = axes.pop(0)
            count = shape[axis] / (side * stretches[axis])
            periods[axis] = shape[axis] / (max(1, round(count)) if axes else math.ceil(count))
            room /= periods[axis]
        return cls(tuple(periods), step, relief)

    def site_colors(self, origin: tuple[int, ...], like: Array) -> Array:
        """For a (z, y, x) block at `origin`, small numbers that differ just where neighbours' sites do."""
        lead, first, second = 0, 0, 2  # How much nearer the first lattice is, and the two sites' colours.
        for axis, (period, start, length) in enumerate(zip(self.periods, origin, like.shape, strict=True)):
            along = [length if k == axis else 1 for k in range(3)]
            turns = (np.arange(start, start + length) + 0.5) / period - np.array([[0.25], [0.75]])
            sites = np.rint(turns)
            squares = ((turns - sites) * period) ** 2
            lead = lead + move_like((squares[1] - squares[0]).astype(np.float32).reshape(along), like)
            odd = move_like((sites % 2).astype(np.int8).reshape(2, *along), like)
            first, second = first ^ odd[0, ...], second ^ odd[1, ...]
        return namespace(like).where(lead > 0, first, second)
