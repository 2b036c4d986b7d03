"""The per-pixel stages: from codes to small connected fragments, and the graph that they form.

Each is a pure function of a block, so a tile with `Plan.halo` pixels around it gives what the whole
image gives, provided that it ends on the walls of the cells.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, device, empty, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.filters.box import box_blur
from gpushift.ops.components import Joining, component_roots
from gpushift.ops.contrast import LINK_GAIN, gradient, link_weights
from gpushift.ops.joint_shift import Window
from gpushift.ops.region_sums import border_sums, region_sums
from gpushift.segmentation.coding import COLOR_GAIN, Coding, color_planes
from gpushift.segmentation.filtering import shift_planes

_RELIEF_ONE = 256
_EDGE_RADIUS = 2  # Of the box that, applied twice, smooths the image before edges are measured.
_SURROUND_RADIUS = 9  # Of the box that, applied twice, gives an edge's surroundings.
_CALM = 2.5  # Surroundings count as sloping by at least this, in levels a pixel.


class Plan(NamedTuple):
    """Every choice that depends on the whole image."""

    axes: int
    coding: Coding
    window: Window
    joining: Joining

    @property
    def halo(self) -> tuple[int, ...]:
        """How far along z, y and x a pixel's fragment and sums depend on pixels outside its cell."""
        edges = 2 * (_EDGE_RADIUS + _SURROUND_RADIUS) + 1
        return tuple(max(self.window.max_iter * max(pair) + 1, edges) for pair in self.window.reach)


class Cues(NamedTuple):
    """What the later stages read at each pixel."""

    codes: Array  # int16 (channels, z, y, x)
    texture: Array  # int32 (z, y, x): the finest gradient
    relief: Array  # int32 (z, y, x): the smoothed gradient, over that of the surroundings
    weights: Array  # int16 (axes, z, y, x): the steps between neighbours after the filter


class Graph(NamedTuple):
    """Fragments in the order of their first pixels, and their borders. On the host, and additive."""

    sums: np.ndarray  # (3 + channels, fragments): area, relief, texture, codes
    borders: np.ndarray  # As `border_sums` gives them.


def pixel_cues(codes: Array, present: Array | None, plan: Plan, origin: tuple[int, ...]) -> Cues:
    """`origin` is the place of the block's first pixel in the image."""
    xp, axes, is_lab = namespace(codes), plan.axes, plan.coding.white is not None
    batch = None if present is None else present[None, ...]
    filtered, _ = shift_planes(
        codes[None, ...], batch, plan.window._replace(origin=origin), False, small=True
    )
    weights = link_weights(cast(filtered[0, ...], xp.int16), present, axes)
    del filtered

    colors = empty(tuple(codes.shape), xp.int32, codes)
    for k, plane in enumerate(color_planes(codes, plan.coding)):
        colors[k, ...] = plane
    texture = gradient(colors[:1, ...] if is_lab else colors, present, axes)
    smoothed = _smoother(present, _EDGE_RADIUS, axes)
    for k in range(colors.shape[0]):
        colors[k, ...] = smoothed(colors[k, ...])
    edges = gradient(colors, present, axes)
    del colors, smoothed
    calm = math.ceil(2 * COLOR_GAIN * _CALM * plan.coding.unit)
    relief = edges * _RELIEF_ONE // (_smoother(present, _SURROUND_RADIUS, axes)(edges) + calm)
    return Cues(codes, texture, relief, weights)


def _smoother(present: Array | None, radius: int, axes: int) -> Callable[[Array], Array]:
    """A blur of int32 planes that is in integers throughout, where a masked blur would divide floats."""
    blurred = partial(box_blur, radius=radius, passes=2, ndim=axes, channel_axis=None)
    if present is None:
        return blurred
    xp, one = namespace(present), 2**24
    weight = xp.clip(blurred(cast(present, xp.int32) * one), 1, None)

    def smoothed(plane: Array) -> Array:
        mean = cast(blurred(xp.where(present, plane, 0)), xp.int64)
        mean *= one
        mean //= weight
        return cast(xp.where(present, mean, 0), xp.int32)

    return smoothed


def label_fragments(roots: Array, present: Array | None) -> tuple[Array, int]:
    """Number the components that `component_roots` found by their first pixels, with -1 where missing."""
    xp = namespace(roots)
    flat = xp.reshape(roots, (-1,))
    first = flat == xp.arange(flat.shape[0], dtype=xp.int32, device=device(flat))
    if present is not None:
        first = first & xp.reshape(present, (-1,))
    running = xp.cumulative_sum(cast(first, xp.int32), dtype=xp.int32)
    labels = xp.reshape(xp.take(running, flat), tuple(roots.shape))
    labels -= 1
    return labels if present is None else xp.where(present, labels, -1), int(running[-1])  # synchronize


def fragment_graph(labels: Array, count: int, cues: Cues) -> Graph:
    xp = namespace(labels)
    planes = empty((2 + cues.codes.shape[0], *labels.shape), xp.int32, labels)
    planes[0, ...], planes[1, ...] = cues.relief, cues.texture
    for k, plane in enumerate(xp.unstack(cues.codes), 2):
        planes[k, ...] = cast(plane, xp.int32)
    sums = region_sums(labels, planes, count)
    borders = border_sums(labels, cues.relief, cues.weights, count)
    borders = xp.take(borders, xp.argsort(borders[:, 0], stable=False), axis=0)  # Spares the host its sort.
    return Graph(to_host(sums).astype(float, copy=False), to_host(borders))  # synchronize


def find_fragments(codes: Array, present: Array | None, plan: Plan) -> tuple[Array, Graph]:
    """The labels and the graph of a whole image."""
    cues = pixel_cues(codes, present, plan, (0, 0, 0))
    labels, count = label_fragments(component_roots(cues.weights, plan.joining), present)
    return labels, fragment_graph(labels, count, cues)


class Levels(NamedTuple):
    """A `Graph` as the merge takes it, in levels of an 8-bit photo."""

    sums: list[np.ndarray]  # Area, relief, texture, colours.
    borders: np.ndarray  # Still whole numbers, whose sums do not depend on how a border was split.
    border_scales: tuple[float, float]  # What turns a border's relief and weight into levels.


def in_levels(graph: Graph, coding: Coding) -> Levels:
    area, relief, texture = graph.sums[:3]
    level = COLOR_GAIN * coding.unit
    colors = [plane / level for plane in color_planes(graph.sums[3:], coding)]
    sums = [area, relief / _RELIEF_ONE, texture / (2 * level), *colors]
    return Levels(sums, graph.borders, (1 / (2 * _RELIEF_ONE), 1 / (LINK_GAIN * coding.unit)))
