"""Measuring the regions of a label image."""

import math

import numpy as np

from gpushift.backend.arrays import (
    cast,
    contiguous,
    move_like,
    namespace,
    scatter,
    to_host,
    working_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.ops.region_sums import sum_regions
from gpushift.segmentation.planes import to_planes

RegionTable = dict[str, np.ndarray]


def measure_regions(labels: Array, counts: np.ndarray, image: Array, layout: Layout) -> RegionTable:
    """`Segmentation.table`. `counts` has each image's number of regions."""
    rows, total = to_table_rows(labels, counts), int(counts.sum())
    area, *sums = to_host(sum_channels(rows, total, image, layout))  # synchronize
    table = index_regions(counts, layout) | {"area": area.astype(np.int64)}
    doubled_sums, lows, highs = zip(*_measure_extents(rows, layout.spatial_shape, total), strict=True)
    centroids = [doubled / (2 * area) for doubled in doubled_sums]
    for name, columns in ("centroid", centroids), ("min", lows), ("max", highs):
        table |= {f"{name}_{axis}": column for axis, column in zip("zyx"[-len(lows) :], columns, strict=True)}
    return table | {f"mean_{channel}": channel_sums / area for channel, channel_sums in enumerate(sums)}


def index_regions(counts: np.ndarray, layout: Layout) -> RegionTable:
    """The columns that name each row: ``image``, for a batch, and ``label``."""
    image = np.repeat(np.arange(len(counts)), counts)
    label = np.arange(len(image)) - (np.cumsum(counts) - counts)[image]
    is_batch = len(layout.pixel_shape) > len(layout.spatial_axes)
    return {"image": image, "label": label} if is_batch else {"label": label}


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


def _measure_extents(rows: Array, shape: tuple[int, ...], count: int) -> list[list[np.ndarray]]:
    """For each axis, twice each region's sum of coordinates, their minimum and their maximum.

    They come from the first and last pixels of the runs of equal labels along x.
    """
    xp = namespace(rows)
    lines = xp.reshape(rows, (-1, shape[-1]))
    changes = lines[:, 1:] != lines[:, :-1]
    always = xp.ones_like(lines[:, :1], dtype=xp.bool)
    first, last = (
        xp.nonzero(xp.reshape(xp.concat(parts, axis=1), (-1,)))[0]  # synchronize
        for parts in ([always, changes], [changes, always])
    )
    slots = xp.take(xp.reshape(lines, (-1,)), first) + 1
    extents = []
    for axis, length in enumerate(shape):
        low, high = (end // math.prod(shape[axis + 1 :]) % length for end in (first, last))
        initial = [zeros((count + 1,), xp.int64, rows) + start for start in (0, length, 0)]
        columns = (
            scatter(initial[0], slots, (low + high) * (last - first + 1)),
            scatter(initial[1], slots, low, "minimum"),
            scatter(initial[2], slots, high, "maximum"),
        )
        extents.append([to_host(column)[1:] for column in columns])  # synchronize
    return extents
