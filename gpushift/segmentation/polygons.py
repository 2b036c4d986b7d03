"""The outlines of regions. GDAL traces them, through rasterio, and Shapely holds them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.threads import WARNING_FILTERS_LOCK

try:
    import shapely
    from rasterio import features
except ImportError as error:
    raise ImportError("polygons need Shapely and rasterio: install gpushift's `geo` extra") from error


class Pieces(NamedTuple):
    """The connected parts of the regions in a block, in the whole image's pixels."""

    labels: np.ndarray
    polygons: np.ndarray


def trace_pieces(labels: np.ndarray, core: tuple[slice, ...], origin: tuple[int, ...]) -> Pieces:
    """For the `core` of a (y, x) block at `origin`, which has a pixel around it wherever the image does."""
    own, (top, left) = np.ascontiguousarray(labels[core]), (part.start or 0 for part in core)
    with WARNING_FILTERS_LOCK:  # rasterio catches warnings as it wraps an array.
        traced = list(features.shapes(own, own >= 0, connectivity=4))
    if not traced:
        return Pieces(np.empty(0, np.intp), np.empty(0, object))
    rings = [ring for shape, _ in traced for ring in shape["coordinates"]]
    corners = np.array([corner for ring in rings for corner in ring], np.intp) + np.array([left, top])
    points, ring_starts = _add_junctions(corners, np.cumsum([0, *map(len, rings)]), labels)
    offsets = ring_starts, np.cumsum([0, *(len(shape["coordinates"]) for shape, _ in traced)])
    polygons = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON, points + np.array(origin[::-1], float), offsets
    )
    return Pieces(np.array([label for _, label in traced], np.intp), polygons)


def _add_junctions(
    corners: np.ndarray, ring_starts: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Put a vertex wherever a straight side passes another region's corner, for both to share."""
    moves = np.diff(corners, axis=0, append=corners[-1:])
    moves[ring_starts[1:] - 1] = 0
    lengths = np.abs(moves).sum(axis=1).clip(1)
    sides, starts = np.repeat(np.arange(len(corners)), lengths), np.cumsum(lengths) - lengths
    x, y = (corners[sides] + np.sign(moves)[sides] * (np.arange(len(sides)) - starts[sides])[:, None]).T
    padded = np.pad(labels, 1, constant_values=-1)
    a, b, c, d = padded[y, x], padded[y, x + 1], padded[y + 1, x], padded[y + 1, x + 1]
    is_vertex = ((a != b) | (c != d)) & ((a != c) | (b != d))
    is_vertex[starts] = True
    return np.stack([x, y], axis=1)[is_vertex], np.cumsum(
        np.r_[0, np.add.reduceat(is_vertex, starts, dtype=int)]
    )[ring_starts]


def assemble_regions(blocks: Sequence[Pieces], count: int, transform: Sequence[float]) -> np.ndarray:
    """A geometry for each label, mapped by the affine coefficients a to f."""
    labels, pieces = (np.concatenate(column) for column in zip(*blocks, strict=True))
    order, n_pieces = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count)
    pieces, starts = pieces[order], np.cumsum(n_pieces) - n_pieces
    regions: Any = pieces[starts]
    for label in np.flatnonzero(n_pieces > 1):
        regions[label] = shapely.union_all(pieces[starts[label] : starts[label] + n_pieces[label]])
    a, b, c, d, e, f = transform
    # Not a matrix product, which may round the same point differently at different places in an array.
    return shapely.transform(
        regions, lambda p: np.stack([a * p[:, 0] + b * p[:, 1] + c, d * p[:, 0] + e * p[:, 1] + f], axis=1)
    )
