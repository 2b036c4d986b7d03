"""Measuring the regions of a label image, and the borders between them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, contiguous, move_like, namespace, to_host, working_float
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.ops.region_props import ENDS, PRODUCTS, measure_shapes, measure_values
from gpushift.ops.region_sums import pack_keys, sum_regions, unpack_keys
from gpushift.segmentation.planes import pad_to_zyx, to_planes

RegionTable = dict[str, np.ndarray]
_PIXEL_VARIANCE = 1 / 12  # Of a place within a pixel. With it, a rectangle's elongation is that of its sides.


class Measures(NamedTuple):
    """In pixels, with a last axis for the regions. The variables are z, y and x, and then the channels."""

    area: np.ndarray
    means: np.ndarray  # (variables, regions)
    minima: np.ndarray
    maxima: np.ndarray
    squares: np.ndarray  # (channels, regions): sums about the mean,
    scatter: np.ndarray  # (3, 3, regions): and the same of the products of coordinates.
    ends: np.ndarray  # (3, regions): the runs along each axis, each of which has two faces.


class Borders(NamedTuple):
    keys: np.ndarray  # A pair may have several rows.
    axes: np.ndarray  # From 0 for z.
    faces: np.ndarray


def measure_regions(labels: Array, count: int, planes: Array) -> Measures:
    """For (channels, z, y, x) planes. The labels may go on for a pixel further, into the next tiles."""
    xp, stop = namespace(labels), tuple(planes.shape[1:])
    shapes = to_host(measure_shapes(contiguous(labels), count, stop)).astype(float)  # synchronize
    own, planes = contiguous(labels[tuple(map(slice, stop))]), contiguous(cast(planes, working_float(planes)))
    sums = sum_regions(own, planes, count)
    means = sums[1:, :] / xp.clip(sums[:1, :], 1, None)
    spread = measure_values(own, planes, means) if count else xp.stack([means] * 3)
    colors, squares, low, high = to_host(xp.concat([means[None, ...], spread])).astype(float)  # synchronize

    products = np.empty((4, 4, count))
    for (a, b), row in zip(PRODUCTS, shapes, strict=False):
        products[a, b] = products[b, a] = row
    area, (ends, first, last) = products[0, 0], shapes[ENDS:].reshape(3, 3, count)
    centroid = products[0, 1:] / area.clip(1)
    scatter = products[1:, 1:] - area * centroid * centroid[:, None]
    stacked = map(np.vstack, ((centroid, colors), (first, low), (-last, -high)))
    return Measures(area, *stacked, squares, scatter, ends)  # type: ignore[call-arg]


def tabulate_regions(
    measures: Measures, axes: int, spacing: tuple[float, ...] | None, band_names: Sequence[str]
) -> RegionTable:
    """`Segmentation.table`, without the columns that name the rows."""
    area, means, minima, maxima, squares, scatter, ends = measures
    sides, spatial = np.array(spacing or (1.0,) * axes), slice(3 - axes, 3)
    table = {"area": area * sides.prod() if spacing else area.astype(np.int64)}
    bounds = (bound[spatial].astype(np.int64) for bound in (minima, maxima))
    for name, columns in zip(
        ("centroid", "min", "max"), (means[spatial] * sides[:, None], *bounds), strict=True
    ):
        table |= {f"{name}_{axis}": column for axis, column in zip("zyx"[spatial], columns, strict=True)}
    deviations = np.sqrt(squares.clip(0) / area)
    for name, columns in ("mean", means[3:]), ("std", deviations), ("min", minima[3:]), ("max", maxima[3:]):
        table |= {f"{name}_{band}": column for band, column in zip(band_names, columns, strict=True)}
    covariance = (scatter[spatial, spatial] / area).T + _PIXEL_VARIANCE * np.eye(axes)
    variances = np.linalg.eigvalsh(covariance * np.outer(sides, sides))
    table["perimeter"] = 2 * (sides.prod() / sides) @ ends[spatial]
    table["elongation"] = np.sqrt(variances[:, -1] / variances[:, 0])
    return table | ({"pixels": area.astype(np.int64)} if spacing else {})


def find_borders(labels: Array, stop: tuple[int, ...]) -> Borders:
    """Between the (z, y, x) labels before `stop`, and the next ones along each axis."""
    xp, parts = namespace(labels), [np.empty((3, 0), np.int64)]
    for axis in range(3):
        if not (length := min(stop[axis], labels.shape[axis] - 1)):
            continue
        near, far = (
            labels[tuple(slice(step, step + length) if k == axis else slice(n) for k, n in enumerate(stop))]
            for step in (0, 1)
        )
        differs = near != far
        near, far = near[differs], far[differs]  # synchronize
        keys, faces = map(to_host, xp.unique_counts(pack_keys(xp.minimum(near, far), xp.maximum(near, far))))
        parts.append(np.stack([keys, np.full(len(keys), axis), faces])[:, keys > 0])
    return Borders(*np.hstack(parts))


def tabulate_borders(borders: Borders, spacing: tuple[float, ...] | None) -> RegionTable:
    sides = pad_to_zyx(spacing or (), 1.0)
    keys, rows = np.unique(borders.keys, return_inverse=True)
    lengths = np.bincount(rows, borders.faces * (math.prod(sides) / np.take(sides, borders.axes)), len(keys))
    return dict(
        zip(("label", "neighbor", "border"), (*unpack_keys(keys), lengths.astype(float)), strict=True)
    )


def concatenate_tables(tables: Sequence[RegionTable], layout: Layout) -> RegionTable:
    """The images' tables, after the column ``image`` if they are a batch."""
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    if len(layout.pixel_shape) == len(layout.spatial_axes):
        return columns
    return {"image": np.repeat(np.arange(len(tables)), [len(table["label"]) for table in tables])} | columns


def to_table_rows(labels: Array, counts: np.ndarray) -> Array:
    """Each pixel's row in the table, or -1, as (batch, pixels)."""
    xp = namespace(labels)
    labels = xp.reshape(labels, (len(counts), -1))
    if len(counts) == 1:
        return labels
    before = move_like((np.cumsum(counts) - counts).astype(np.int32)[:, None], labels)
    return xp.where(labels >= 0, labels + before, -1)


def sum_channels(rows: Array, count: int, image: Array, layout: Layout) -> Array:
    """Each row's area, and its sum in each channel: (1 + channels, count)."""
    xp = namespace(image)
    planes = cast(xp.moveaxis(to_planes(image, layout), 1, 0), working_float(image))
    planes = xp.reshape(contiguous(planes), (planes.shape[0], 1, *rows.shape))
    return sum_regions(rows[None, ...], planes, count)
