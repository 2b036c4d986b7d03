"""The measures, borders and outlines of an image's regions, from its tiles.

A block of labels is (*spatial, 1), with a halo of one pixel.
"""

from typing import Any

import numpy as np

from gpushift.backend.arrays import as_numpy_view, cast, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.core.values import as_array
from gpushift.distributed.segmentation.blocks import describe_layout
from gpushift.distributed.tiles import Tile
from gpushift.segmentation.planes import pad_to_zyx, to_planes
from gpushift.segmentation.table import Borders, Measures, find_borders, measure_regions


def compact_labels(labels: Array) -> tuple[np.ndarray, Array]:
    """The regions in a block of labels, and each pixel's index among them or -1."""
    xp = namespace(labels)
    flat = xp.reshape(labels, (-1,))
    run_labels = [flat[:1], flat[1:][flat[1:] != flat[:-1]]]
    regions = xp.sort(xp.unique_values(xp.concat([xp.full_like(flat[:1], -1), *run_labels])))
    rows = cast(xp.searchsorted(regions, flat), xp.int32) - 1
    return to_host(regions)[1:], xp.reshape(rows, labels.shape)  # synchronize


def measure_tile_regions(tile: Tile, block: Array, labels: Array) -> tuple[np.ndarray, Measures]:
    """The regions in the tile, and the measures of their parts there, in the whole image's coordinates."""
    regions, rows = compact_labels(_drop_leading_halo(tile, labels))
    planes = to_planes(as_numpy_view(as_array(block, "image")), describe_layout(block))[0, ...]
    measures = measure_regions(rows, len(regions), planes)
    start = pad_to_zyx(tuple(at + part.start for at, part in zip(*tile, strict=True)), 0)
    for column in measures.means, measures.minima, measures.maxima:
        column[:3] += np.array(start)[:, None]
    return regions, measures


def combine_measures(parts: list[tuple[np.ndarray, Measures]], count: int) -> Measures:
    """Sums of squares combine as in Chan, Golub and LeVeque (1979)."""
    labels, each = np.concatenate([regions for regions, _ in parts]), (measures for _, measures in parts)
    own = Measures(*(np.concatenate(column, axis=-1) for column in zip(*each, strict=True)))

    def reduce(values: np.ndarray, ufunc: np.ufunc = np.add, initial: float = 0.0) -> np.ndarray:
        total = np.full((count, *values.T.shape[1:]), initial)
        ufunc.at(total, labels, values.T)
        return total.T

    area = reduce(own.area)
    means = reduce(own.area * own.means) / area
    shifts = own.means - means[:, labels]
    return Measures(
        area=area,
        means=means,
        minima=reduce(own.minima, np.minimum, np.inf),
        maxima=reduce(own.maxima, np.maximum, -np.inf),
        squares=reduce(own.squares + own.area * shifts[3:] ** 2),
        scatter=reduce(own.scatter + own.area * shifts[:3] * shifts[:3, None]),
        ends=reduce(own.ends),
    )


def find_tile_borders(tile: Tile, labels: Array) -> Borders:
    stop = pad_to_zyx(tuple(part.stop - part.start for part in tile.core), 1)
    return find_borders(_drop_leading_halo(tile, labels), stop)


def trace_tile(tile: Tile, labels: Array) -> Any:
    from gpushift.segmentation.polygons import trace_pieces

    return trace_pieces(to_host(labels)[..., 0], tile.core, tile.origin)  # synchronize


def _drop_leading_halo(tile: Tile, labels: Array) -> Array:
    """As (z, y, x)."""
    labels = as_numpy_view(labels)[(*(slice(part.start, None) for part in tile.core), 0)]
    return namespace(labels).reshape(labels, pad_to_zyx(tuple(labels.shape), 1))
