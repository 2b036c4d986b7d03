"""What `segment` returns."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gpushift.backend.arrays import as_numpy_view, cast, dtype_name, move_like, namespace, zeros
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout, image_layout
from gpushift.segmentation.display import choose_line_width, draw_borders, paint_regions, parse_color
from gpushift.segmentation.table import measure_regions, sum_channels, to_table_rows
from gpushift.storage.state import State, Stored


class Segmentation(Stored):
    """The regions of an image. It keeps its own copy of the image, which its methods read.

    Attributes
    ----------
    labels : array
        int32, on the image's device, in its shape less channels. Regions count from 0, largest first.
        Missing pixels are -1.
    count : int or numpy.ndarray
        The number of regions. For a batch, an array of each image's.
    parameters : dict
        What was used, on a batch's first image: ``min_size``, ``spatial_radius`` for each axis,
        ``color_space``, and ``color_radius`` for each band, in its own units or in 8-bit Lab.
    """

    def __init__(
        self, labels: Array, counts: Sequence[int], parameters: dict[str, Any], image: Array, layout: Layout
    ) -> None:
        batch_shape = layout.pixel_shape[: -len(layout.spatial_axes)]
        self.labels, self.parameters = labels, parameters
        self.count: int | np.ndarray = np.reshape(counts, batch_shape) if batch_shape else counts[0]
        self._counts, self._image, self._layout = np.array(counts), image, layout

    def __repr__(self) -> str:
        return f"Segmentation(count={self.count}, shape={self._layout.pixel_shape})"

    def table(self) -> dict[str, np.ndarray]:
        """One row a region, as NumPy columns that `pandas.DataFrame` takes.

        Returns
        -------
        dict of str to numpy.ndarray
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
        labels, image = as_numpy_view(self.labels), as_numpy_view(self._image)
        return measure_regions(labels, self._counts, image, self._layout)

    def mean_image(self) -> Array:
        """The image with each region in its mean colour.

        Returns
        -------
        array
            Of the image's shape, type and device. Missing pixels keep their values.

        Examples
        --------
        >>> import gpushift as gs
        >>> gs.segment([1, 3] * 10 + [90] * 10).mean_image()[18:22]
        array([ 2,  2, 90, 90])
        """
        image, rows = as_numpy_view(self._image), to_table_rows(as_numpy_view(self.labels), self._counts)
        sums = sum_channels(rows, int(self._counts.sum()), image, self._layout)
        means = namespace(sums).matrix_transpose(sums[1:, :] / sums[:1, :])
        painted = paint_regions(image, rows, means, self._layout)
        return cast(move_like(painted, self._image), self._image.dtype)

    def overlay(self, color: Sequence[int] = (255, 255, 0)) -> Array:
        """The image as 8-bit RGB, channels last, with the borders between regions drawn on it.

        Images that are not 8-bit are stretched to be seen, and missing pixels are black. A volume's
        borders are drawn in each slice.

        Parameters
        ----------
        color : sequence of int
            The borders' red, green and blue, from 0 to 255.

        Returns
        -------
        array
            uint8, on the image's device, in the labels' shape with a last axis of 3.

        Examples
        --------
        >>> import gpushift as gs
        >>> gs.segment([5.0] * 30 + [9.0] * 20).overlay()[28:31].tolist()
        [[0, 0, 0], [255, 255, 0], [255, 255, 255]]
        """
        color, labels, layout = parse_color(color), as_numpy_view(self.labels), self._layout
        xp = namespace(labels)
        image = xp.reshape(
            layout.to_stack(as_numpy_view(self._image)), (*layout.pixel_shape, layout.channels)
        )
        axes, width = len(layout.spatial_axes), choose_line_width(layout.spatial_shape)
        return move_like(draw_borders(image, labels, axes, width, color), self._image)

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
