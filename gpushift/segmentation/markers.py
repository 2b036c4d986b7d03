"""The user's seeds and scribbles, each of which gets fragments of its own."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, device, dtype_name, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.ops.components import NO_LINK, LabelingParams, label_components, slice_links

_MAX_MARKER = 2**31 - 2


def holds_points(markers: Array, layout: Layout) -> bool:
    """Whether markers are rows of coordinates, or else an image."""
    shape = tuple(markers.shape)
    if shape in (layout.pixel_shape, layout.spatial_shape):
        if dtype_name(markers) == "bool":
            raise TypeError(
                "markers must be numbered, not bool: scipy.ndimage.label gives each seed a number"
            )
        return False
    if len(shape) != 2 or shape[1] != len(layout.spatial_axes) or not shape[0]:
        raise ValueError(
            f"markers must be an image of shape {layout.pixel_shape}, or points of shape "
            f"(n, {len(layout.spatial_axes)}), not of shape {shape}"
        )
    return True


def parse_points(markers: Array, shape: tuple[int, ...]) -> np.ndarray:
    """Each point's pixel."""
    points = np.rint(to_host(markers).astype(float))  # synchronize
    if not (inside := ((points >= 0) & (points < shape)).all(axis=1)).all():
        first = int(inside.argmin())
        raise ValueError(
            f"marker {first}, at {points[first].tolist()}, is outside the image of shape {shape}"
        )
    if len(np.unique(points, axis=0)) < len(points):
        raise ValueError("two of the markers lie in the same pixel")
    return points.astype(np.intp)


def draw_points(points: np.ndarray, origin: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """A block of the image of markers, in which point k has the number k + 1."""
    block, local = np.zeros(shape, np.int32), points - origin
    inside = np.flatnonzero(((local >= 0) & (local < shape)).all(axis=1))
    block[*local[inside].T] = inside + 1
    return block


def summarize_markers(xp: Any, markers: Array) -> tuple[Any, Any, Any]:
    """The lowest and the highest value, and whether all are whole. A Dask array gives them lazily."""
    return (
        xp.min(markers),
        xp.max(markers),
        xp.all(markers == xp.round(markers)) if "float" in dtype_name(markers) else True,
    )


def choose_shift(low: Any, high: Any, is_whole: Any) -> int:
    """What to add so that markers count from 1. Unmarked pixels are the negative ones, or else 0."""
    if not is_whole or float(high) > _MAX_MARKER:
        raise ValueError(f"markers must be whole numbers up to {_MAX_MARKER:,}")
    if float(high) + (shift := int(float(low) < 0)) < 1:
        raise ValueError("markers marks no pixel")
    return shift


def number_markers(shift: int, markers: Array) -> Array:
    """As int32 from 1, and 0 where there is none."""
    xp = namespace(markers)
    return cast(xp.clip(markers, -1, None) if shift else markers, xp.int32) + shift


def split_at_markers(roots: Array, markers: Array, labeling: LabelingParams, axes: int) -> Array:
    """The roots of the fragments' connected parts that have one marker throughout, or none."""
    xp = namespace(roots)
    weights = xp.full((axes, *roots.shape), NO_LINK, dtype=xp.int16, device=device(roots))
    for axis in range(-axes, 0):
        near, far = slice_links(axis)
        is_same = (roots[near] == roots[far]) & (markers[near] == markers[far])
        weights[axis, *near] = xp.where(is_same, 0, weights[axis, *near])
    return label_components(weights, labeling._replace(min_size=1))
