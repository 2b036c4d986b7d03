"""What `segment` returns."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    contiguous,
    dtype_name,
    move_like,
    namespace,
    scatter,
    to_host,
    working_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout, image_layout
from gpushift.core.values import as_integer, per_axis
from gpushift.ops.region_sums import region_sums
from gpushift.segmentation.display import line_width, outlined, painted
from gpushift.segmentation.planes import to_planes
from gpushift.storage.state import State, Stored


class Segmentation(Stored):
    """The regions of an image. It keeps its own copy of the image, which its methods read.

    Attributes
    ----------
    labels : array
        int32, on the image's device, in its shape less channels. Regions count from 0, largest first.
        Missing pixels are -1.
    count : int
        The number of regions. For a batch, a NumPy array of each image's.
    parameters : dict
        What was used, on a batch's first image: ``min_size``, ``spatial_radius`` for each axis,
        ``color_space``, and ``color_radius`` for each band, in its own units or in 8-bit Lab.
    """

    def __init__(
        self, labels: Array, counts: Sequence[int], parameters: dict[str, Any], image: Array, layout: Layout
    ) -> None:
        batch_shape = layout.pixel_shape[: -len(layout.spatial_axes)]
        self.labels, self.parameters = labels, parameters
        self.count: Any = np.reshape(counts, batch_shape) if batch_shape else counts[0]
        self._counts, self._image, self._layout = np.array(counts), image, layout

    def __repr__(self) -> str:
        return f"Segmentation(count={self.count}, shape={self._layout.pixel_shape})"

    def table(self) -> dict[str, np.ndarray]:
        """One row a region, as NumPy columns that `pandas.DataFrame` takes.

        Returns
        -------
        dict
            ``label`` and ``area``; for each of the axes z, y and x that the image has, ``centroid_y``
            and the box ``min_y`` to ``max_y``, both inclusive; and ``mean_0``, ``mean_1``... for the
            channels. A batch has ``image`` first: the place in the flattened batch.

        Examples
        --------
        >>> import gpushift as gs
        >>> table = gs.segment([5.0] * 30 + [9.0] * 20).table()
        >>> table["centroid_x"], table["max_x"], table["mean_0"]
        (array([14.5, 39.5]), array([29, 49]), array([5., 9.]))
        """
        rows, counts = self._rows(), self._counts
        area, *sums = to_host(self._sums(rows))  # synchronize
        image = np.repeat(np.arange(len(counts)), counts)
        table = {"image": image} if np.ndim(self.count) else {}
        table["label"] = np.arange(len(image)) - (np.cumsum(counts) - counts)[image]
        table["area"] = area.astype(np.int64)
        extents = _extents(rows, self._layout.spatial_shape, len(image))
        for kind, name in enumerate(("centroid", "min", "max")):
            for axis, columns in zip("zyx"[-len(extents) :], extents, strict=True):
                table[f"{name}_{axis}"] = columns[kind] / (2 * area) if kind == 0 else columns[kind]
        return table | {f"mean_{channel}": total / area for channel, total in enumerate(sums)}

    def mean_image(self) -> Array:
        """The image with each region in its mean colour: same shape, type and device.

        Missing pixels keep their values.

        Examples
        --------
        >>> import gpushift as gs
        >>> gs.segment([1, 3] * 10 + [90] * 10).mean_image()[18:22]
        array([ 2,  2, 90, 90])
        """
        image, rows = as_numpy_view(self._image), self._rows()
        sums = self._sums(rows)
        means = namespace(sums).matrix_transpose(sums[1:, :] / sums[:1, :])
        return cast(move_like(painted(image, rows, means, self._layout), self._image), self._image.dtype)

    def overlay(self, color: Sequence[int] = (255, 255, 0)) -> Array:
        """The image as 8-bit RGB, channels last, with the borders between regions drawn on it.

        Images that are not 8-bit are stretched to be seen, and missing pixels are black. A volume's
        borders are drawn in each slice.

        Parameters
        ----------
        color
            The borders' red, green and blue, from 0 to 255.

        Examples
        --------
        >>> import gpushift as gs
        >>> gs.segment([5.0] * 30 + [9.0] * 20).overlay()[28:31].tolist()
        [[0, 0, 0], [255, 255, 0], [255, 255, 255]]
        """
        ink = [as_integer(part, "color", 0, 255) for part in per_axis(color, "color", 3)]
        labels, layout = as_numpy_view(self.labels), self._layout
        xp = namespace(labels)
        image = xp.reshape(layout.stacked(as_numpy_view(self._image)), (*layout.pixel_shape, layout.channels))
        drawn = outlined(image, labels, len(layout.spatial_axes), line_width(layout.spatial_shape), ink)
        return move_like(drawn, self._image)

    def _to_state(self) -> tuple[State, Array]:
        state = {
            "labels": self.labels,
            "counts": self._counts,
            "parameters": self.parameters,
            "image": self._image,
            "dtype": dtype_name(self._image),  # NumPy holds bfloat16 as float32.
            "ndim": len(self._layout.spatial_axes),
            "channel_axis": self._layout.channel_axis,
        }
        return state, zeros((0,), None, self.labels)

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        labels, image = move_like(state["labels"], like), move_like(state["image"], like)
        if state["dtype"] == "bfloat16":
            image = cast(image, getattr(namespace(like), "bfloat16", image.dtype))
        parameters = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in state["parameters"].items()
        }
        layout = image_layout(image.shape, state["ndim"], state["channel_axis"])
        return cls(labels, state["counts"].tolist(), parameters, image, layout)

    def _rows(self) -> Array:
        """Each pixel's row in the table, or -1, as (batch, pixels)."""
        labels = as_numpy_view(self.labels)
        xp = namespace(labels)
        labels = xp.reshape(labels, (len(self._counts), -1))
        if len(self._counts) == 1:
            return labels
        before = move_like((np.cumsum(self._counts) - self._counts).astype(np.int32)[:, None], labels)
        return xp.where(labels >= 0, labels + before, -1)

    def _sums(self, rows: Array) -> Array:
        image = as_numpy_view(self._image)
        xp = namespace(image)
        planes = cast(xp.moveaxis(to_planes(image, self._layout), 1, 0), working_float(image))
        planes = xp.reshape(contiguous(planes), (planes.shape[0], 1, *rows.shape))
        return region_sums(rows[None, ...], planes, int(self._counts.sum()))


def _extents(rows: Array, shape: tuple[int, ...], count: int) -> list[list[np.ndarray]]:
    """For each axis, each region's doubled sum of coordinates, its least and its greatest, from its runs."""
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
        blank = [zeros((count + 1,), xp.int64, rows) + start for start in (0, length, 0)]
        columns = (
            scatter(blank[0], slots, (low + high) * (last - first + 1)),
            scatter(blank[1], slots, low, "minimum"),
            scatter(blank[2], slots, high, "maximum"),
        )
        extents.append([to_host(column)[1:] for column in columns])
    return extents
