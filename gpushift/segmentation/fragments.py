"""The per-pixel stages: from codes to small connected fragments, and the graph that they form.

Each is a pure function of a block, so a tile with `Plan.halo` pixels around it gives what the whole
image gives, provided that it ends on the walls of the cells.
"""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, device, moved_like, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.filters.box import box_blur
from gpushift.ops.components import Joining, component_roots
from gpushift.ops.contrast import LINK_GAIN, gradient, link_weights
from gpushift.ops.joint_shift import Window
from gpushift.ops.region_sums import border_sums, region_sums
from gpushift.segmentation.coding import Coding
from gpushift.segmentation.filtering import shift_planes

_GAIN = 16  # Fixed point for the smoothed codes.
_CHROMA_GAIN = 80  # A step in a or b marks an object's end more surely than one in lightness.
_RELIEF_ONE = 256
_LARGEST_MEAN = 2**22  # Beside hardly any present pixels, rounding could exceed int32.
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

    colors: Array  # int32 (channels, z, y, x)
    texture: Array  # int32 (z, y, x): the finest gradient
    relief: Array  # int32 (z, y, x): the smoothed gradient, over that of the surroundings
    weights: Array  # int16 (axes, z, y, x): the steps between neighbours after the filter


class Graph(NamedTuple):
    """Fragments in the order of their first pixels, and their borders. On the host, and additive."""

    sums: np.ndarray  # (3 + channels, fragments): area, relief, texture, colours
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

    gains = np.full((codes.shape[0], 1, 1, 1), _GAIN, np.int32)
    gains[1 : 3 if is_lab else 1] = _CHROMA_GAIN
    colors = codes * moved_like(gains, codes)
    edges = gradient(_smoothed(colors, present, _EDGE_RADIUS, axes), present, axes)
    surroundings = _smoothed(edges, present, _SURROUND_RADIUS, axes)
    relief = edges * _RELIEF_ONE // (surroundings + math.ceil(2 * _GAIN * _CALM * plan.coding.unit))
    texture = gradient(colors[:1, ...] if is_lab else colors, present, axes)
    return Cues(colors, texture, relief, weights)


def _smoothed(values: Array, present: Array | None, radius: int, axes: int) -> Array:
    """In integers throughout, where a masked blur would divide floats."""
    xp, one = namespace(values), 2**24

    def blurred(array: Array) -> Array:
        return box_blur(array, radius, passes=2, ndim=axes, channel_axis=None)

    if present is None:
        return blurred(values)
    weight = xp.clip(blurred(cast(present, xp.int32) * one), 1, None)
    planes = []
    for plane in xp.unstack(xp.reshape(values, (-1, *present.shape))):
        mean = cast(blurred(xp.where(present, plane, 0)), xp.int64) * one // weight
        planes.append(cast(xp.clip(mean, None, _LARGEST_MEAN), xp.int32))
    return xp.reshape(xp.stack(planes), tuple(values.shape))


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
    planes = (cues.relief[None, ...], cues.texture[None, ...], cues.colors)
    sums = [region_sums(labels, part, count)[min(k, 1) :, :] for k, part in enumerate(planes)]
    borders = border_sums(labels, cues.relief, cues.weights, count)
    return Graph(to_host(xp.concat(sums)).astype(float), to_host(borders))  # synchronize


def find_fragments(codes: Array, present: Array | None, plan: Plan) -> tuple[Array, Graph]:
    """The labels and the graph of a whole image."""
    cues = pixel_cues(codes, present, plan, (0, 0, 0))
    labels, count = label_fragments(component_roots(cues.weights, plan.joining), present)
    return labels, fragment_graph(labels, count, cues)


def in_levels(graph: Graph, unit: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The graph as the merge takes it, free of fixed-point factors.

    Returns each fragment's sums, the two fragments of each row of borders, and that row's sums.
    """
    count = graph.sums.shape[1]
    scales = np.array([1, _RELIEF_ONE, 2 * _GAIN * unit] + [_GAIN * unit] * (len(graph.sums) - 3))
    # In one order, so that ties do not depend on the order in which the rows came.
    borders = graph.borders.take(np.argsort(graph.borders[:, 0]), axis=0)
    first = borders[:, 0] // max(count, 1)
    ends = np.stack([first, borders[:, 0] - first * count], axis=1)
    # Factors of few binary digits keep the borders' sums exact, however a border was split among rows.
    factors = np.array([1, 1 / (2 * _RELIEF_ONE), round(1024 / (LINK_GAIN * unit)) / 1024])
    return np.ascontiguousarray(graph.sums.T) / scales, ends, borders[:, 1:] * factors
