"""What `segment` and `segment_objects` return."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from gpushift.backend.arrays import as_numpy_view, cast, dtype_name, move_like, namespace, to_host, zeros
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout, image_layout
from gpushift.core.values import as_integer, as_positive
from gpushift.segmentation.display import choose_line_width, draw_borders, paint_regions, parse_color
from gpushift.segmentation.hierarchy import Hierarchy, MergeTree, label_pixels
from gpushift.segmentation.options import Spacing, parse_spacing
from gpushift.segmentation.pipeline import warn_of_count
from gpushift.segmentation.planes import pad_to_zyx, to_planes
from gpushift.segmentation.protocol import SceneLabels
from gpushift.segmentation.scene import relabel_fragments
from gpushift.segmentation.table import (
    Borders,
    Measures,
    concatenate_tables,
    find_borders,
    measure_regions,
    sum_channels,
    tabulate_borders,
    tabulate_regions,
    to_table_rows,
)
from gpushift.storage.state import State, Stored

_SHOWN_PARAMETERS = ("diameter", "polarity", "color_space", "min_size", "compactness", "spacing")


class Segmentation(Stored):
    """The regions of an image. It keeps its own copy of the image, which its methods read.

    Attributes
    ----------
    labels : array
        int32, on the image's device, in its shape less channels. Regions count from 0, largest first.
        Missing pixels and the background of objects are -1.
    count : int or numpy.ndarray
        The number of regions. For a batch, an array of each image's.
    parameters : dict
        What was used, on a batch's first image. From `segment`: ``min_size``, ``spatial_radius`` for each
        axis, ``color_space``, ``color_radius`` for each band, in its own units or in 8-bit Lab, and for a
        given count ``compactness``. From `segment_objects`: ``diameter`` and ``polarity``. Also ``spacing``,
        if it was given.
    """

    def __init__(
        self,
        labels: Array,
        counts: Sequence[int],
        parameters: dict[str, Any],
        image: Array,
        layout: Layout,
        hierarchies: Sequence[Hierarchy | None] = (),
        markers: np.ndarray | None = None,
    ) -> None:
        batch_shape = layout.pixel_shape[: -len(layout.spatial_axes)]
        self.labels, self.parameters = labels, parameters
        self.count: int | np.ndarray = np.reshape(counts, batch_shape) if batch_shape else counts[0]
        self._counts, self._image, self._layout = np.array(counts), image, layout
        self._hierarchies, self._markers = list(hierarchies) or [None] * len(counts), markers

    @classmethod
    def _from_scenes(
        cls, results: Sequence[SceneLabels], image: Array, layout: Layout, marker_shift: int = 0
    ) -> Self:
        each, counts, parameters, hierarchies, markers = zip(*results, strict=True)
        marked = [own for own in markers if own is not None]
        values = np.concatenate(marked).astype(np.int64) - marker_shift if marked else None
        return cls(cls._stack(each, image, layout), counts, parameters[0], image, layout, hierarchies, values)

    def __repr__(self) -> str:
        found = f"{self._counts.sum():,} {'object' if self._has_background else 'region'}"
        found += "s" * int(self._counts.sum() != 1) + (
            f" in {len(self._counts):,} images" if np.ndim(self.count) else ""
        )
        chosen = (
            f", {name}={value:.3g}" if isinstance(value, float) else f", {name}={value!r}"
            for name in _SHOWN_PARAMETERS
            if (value := self.parameters.get(name)) is not None
        )
        return f"Segmentation({found}, shape={self._layout.pixel_shape}{''.join(chosen)})"

    def at(self, *, scale: float | None = None, n_regions: int | None = None) -> Self:
        """Cut the same hierarchy again, coarser or finer, without reading the image.

        All cuts are nested: each region of a finer one lies within one region of a coarser one.

        Parameters
        ----------
        scale : float, optional
            As in `segment`, not relative to this result's.
        n_regions : int, optional
            The number of regions wanted, in place of `scale`. Warns if it cannot be had.

        Returns
        -------
        Segmentation
            It shares the image and the hierarchy with this one.

        Examples
        --------
        >>> import gpushift as gs
        >>> regions = gs.segment([0.0] * 30 + [4.0] * 20 + [20.0] * 15)
        >>> regions.count, regions.at(n_regions=2).count, regions.at(scale=1e6).count
        (3, 2, 1)
        """
        if (scale is None) == (n_regions is None):
            raise ValueError("pass either scale or n_regions")
        if n_regions is None:
            cut = partial(MergeTree.cut_at_scale, scale=as_positive(scale, "scale"))
        else:
            cut = partial(MergeTree.cut_at_count, n_regions=as_integer(n_regions, "n_regions", 1))
        if (
            self._has_background
            or self._markers is not None
            or (self._counts.any() and not any(self._hierarchies))
        ):
            raise ValueError(
                "there is no hierarchy in objects, regions grown from markers, or a result stored by 0.1"
            )
        results = []
        for k, hierarchy in enumerate(self._hierarchies):
            labels = (
                label_pixels(cut(hierarchy.tree), hierarchy.relabel)
                if hierarchy
                else (self._get_labels(k), 0)
            )
            results.append(SceneLabels(*labels, dict(self.parameters), hierarchy))
            warn_of_count(
                results[-1],
                n_regions,
                stacklevel=4,
                other_cause=", or finer than this hierarchy: call segment again",
            )
        return self._from_scenes(results, self._image, self._layout)

    def table(
        self, band_names: Sequence[str] | None = None, spacing: Spacing = None
    ) -> dict[str, np.ndarray]:
        """One row a region, as NumPy columns that `pandas.DataFrame` takes.

        Parameters
        ----------
        band_names : sequence of str, optional
            The channels' names in the columns, in place of their numbers.
        spacing : float or sequence of float, optional
            The distance between pixels along each axis, in place of that given when segmenting.

        Returns
        -------
        dict of str to numpy.ndarray
            ``label`` and ``area``; for each of the axes z, y and x that the image has, ``centroid_y`` and
            the box ``min_y`` to ``max_y``, both inclusive; for each channel ``mean_0``, ``std_0``, ``min_0``
            and ``max_0``; ``perimeter``, along the pixels' sides; and ``elongation``, the longest axis of
            inertia over the shortest. With a spacing, all but the box are in its units, and ``pixels`` has
            the count. A batch has ``image`` first: the place in the flattened batch. Regions grown from
            markers have ``marker``: its value, or a point's row.

        Examples
        --------
        >>> import gpushift as gs
        >>> table = gs.segment([5.0] * 30 + [9.0] * 20).table()
        >>> table["centroid_x"], table["max_x"], table["mean_0"]
        (array([14.5, 39.5]), array([29, 49]), array([5., 9.]))
        """
        axes, channels = len(self._layout.spatial_axes), self._layout.channels
        names = [str(name) for name in (range(channels) if band_names is None else band_names)]
        if len(names) != channels or len(set(names) - set("zyx"[-axes:])) != channels:
            raise ValueError(
                f"band_names must be {channels} different names, none that of an axis, not {names}"
            )
        sides = self._choose_spacing(spacing)
        tables = [
            {"label": np.arange(len(own.area))} | tabulate_regions(own, axes, sides, names)
            for own in self._measures
        ]
        return concatenate_tables(tables, self._layout) | (
            {} if self._markers is None else {"marker": self._markers.copy()}
        )

    def neighbors(self, spacing: Spacing = None) -> dict[str, np.ndarray]:
        """One row for each pair of regions that share a border, as NumPy columns.

        Parameters
        ----------
        spacing : float or sequence of float, optional
            As in `table`.

        Returns
        -------
        dict of str to numpy.ndarray
            ``label``, the higher label ``neighbor``, and ``border``: its length along the pixels' sides, or
            in a volume its area. A batch has ``image`` first.

        Examples
        --------
        >>> import gpushift as gs
        >>> gs.segment([[5.0] * 30 + [9.0] * 20] * 8).neighbors()
        {'label': array([0]), 'neighbor': array([1]), 'border': array([8.])}
        """
        sides = self._choose_spacing(spacing)
        return concatenate_tables(
            [tabulate_borders(own, sides) for own in self._find_borders()], self._layout
        )

    def polygons(self, transform: Sequence[float] | None = None) -> np.ndarray:
        """The outline of each region of a 2-D image. It needs the ``geo`` extra.

        Outlines run along the pixels' sides. Each is valid, and neighbours share their border's vertices.

        Parameters
        ----------
        transform : affine.Affine or sequence of float, optional
            rasterio's, from (column, row) to map coordinates, or its coefficients a to f. By default x is the
            column and y the row, times the spacing, from the outer corner of the first pixel.

        Returns
        -------
        numpy.ndarray
            A Shapely polygon for each row of `table`, or a multipolygon for a region in several parts.

        Examples
        --------
        >>> import gpushift as gs
        >>> [outline.bounds for outline in gs.segment([[5.0] * 30 + [9.0] * 20] * 8).polygons()]
        [(0.0, 0.0, 30.0, 8.0), (30.0, 0.0, 50.0, 8.0)]
        """
        if len(self._layout.spatial_axes) != 2:
            raise ValueError(
                f"polygons need a 2-D image, and this has {len(self._layout.spatial_axes)} spatial axes"
            )
        from gpushift.segmentation.polygons import assemble_regions

        height, width = self.parameters.get("spacing", (1, 1))
        affine = [width, 0, 0, 0, height, 0] if transform is None else [float(value) for value in transform]
        if len(affine) not in (6, 9) or affine[0] * affine[4] == affine[1] * affine[3]:
            raise ValueError(
                f"transform must be an invertible Affine, or its coefficients a to f, not {transform}"
            )
        each = zip(self._trace_pieces(), self._counts, strict=True)
        return np.concatenate([assemble_regions(pieces, count, affine[:6]) for pieces, count in each])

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

        Images that are not 8-bit are stretched to be seen, and missing pixels are black. Objects are
        outlined on their background. A volume's borders are drawn in each slice.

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
        return move_like(draw_borders(image, labels, axes, width, color, self._has_background), self._image)

    @staticmethod
    def _stack(each: Sequence[Array], image: Array, layout: Layout) -> Array:
        """The labels of a batch, from its images'."""
        xp = namespace(each[0])
        return move_like(xp.reshape(each[0] if len(each) == 1 else xp.stack(each), layout.pixel_shape), image)

    def _get_labels(self, index: int) -> Array:
        """One image's, as a scene gives them."""
        labels = as_numpy_view(self.labels)
        return namespace(labels).reshape(labels, (-1, *pad_to_zyx(self._layout.spatial_shape, 1)))[index, ...]

    def _choose_spacing(self, spacing: Spacing) -> tuple[float, ...] | None:
        return parse_spacing(spacing, self._layout) or self.parameters.get("spacing")

    @property
    def _has_background(self) -> bool:
        return "diameter" in self.parameters

    @property
    def _measures(self) -> list[Measures]:
        planes = to_planes(as_numpy_view(self._image), self._layout)
        return [
            measure_regions(self._get_labels(k), n, planes[k, ...])
            for k, n in enumerate(self._counts.tolist())
        ]

    def _find_borders(self) -> list[Borders]:
        return [
            find_borders(own, tuple(own.shape)) for own in map(self._get_labels, range(len(self._counts)))
        ]

    def _trace_pieces(self) -> list[list[Any]]:
        """For each image, the `Pieces` of each block."""
        from gpushift.segmentation.polygons import trace_pieces

        images = to_host(self.labels).reshape(-1, *self._layout.spatial_shape)  # synchronize
        return [[trace_pieces(labels, (slice(None),) * 2, (0, 0))] for labels in images]

    def _to_state(self) -> tuple[State, Array]:
        return self._list_state(), zeros((0,), None, self.labels)

    def _list_state(self) -> State:
        return {
            "labels": self.labels,
            "counts": self._counts,
            "parameters": self.parameters,
            "image": self._image,
            "dtype": dtype_name(self._image),  # NumPy holds bfloat16 as float32.
            "ndim": len(self._layout.spatial_axes),
            "channel_axis": self._layout.channel_axis,
            "hierarchies": [own and own.to_state() for own in self._hierarchies],
            "markers": self._markers,
        }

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
        hierarchies = [own and _restore_hierarchy(own, as_numpy_view(labels)) for own in state["hierarchies"]]
        return cls(labels, state["counts"].tolist(), parameters, image, layout, hierarchies, state["markers"])


def _restore_hierarchy(state: State, like: Array) -> Hierarchy:
    tree = MergeTree(*(state[name] for name in MergeTree._fields))
    return Hierarchy(lambda: tree, partial(relabel_fragments, fragments=move_like(state["fragments"], like)))
