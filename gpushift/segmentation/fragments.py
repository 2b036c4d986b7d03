"""From the cues to small connected fragments, and the graph that they form.

No fragment crosses the wall of a cell, so a tile that ends on such walls has the whole image's fragments.
"""

from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, device, empty, namespace, reshape, to_host
from gpushift.backend.libraries import Array
from gpushift.ops.components import component_roots
from gpushift.ops.contrast import LINK_GAIN
from gpushift.ops.region_sums import border_sums, region_sums
from gpushift.segmentation.coding import COLOR_GAIN, Coding, weighted_colors
from gpushift.segmentation.cues import RELIEF_ONE, Cues, Plan, pixel_cues


class Graph(NamedTuple):
    """Fragments in the order of their first pixels, and their borders. On the host, and additive."""

    sums: np.ndarray  # (3 + channels, fragments): area, relief, texture, codes
    borders: np.ndarray  # As `border_sums` gives them, but sorted, so that ties fall alike on every device.


def label_fragments(roots: Array, present: Array | None) -> tuple[Array, int]:
    """Number the components that `component_roots` found by their first pixels, with -1 where missing."""
    xp = namespace(roots)
    flat = reshape(roots, (-1,))
    first = flat == xp.arange(flat.shape[0], dtype=xp.int32, device=device(flat))
    if present is not None:
        first = first & reshape(present, (-1,))
    running = xp.cumulative_sum(cast(first, xp.int32), dtype=xp.int32)
    labels = reshape(xp.take(running, flat), tuple(roots.shape))
    labels -= 1
    return labels if present is None else xp.where(present, labels, -1), int(running[-1])  # synchronize


def fragment_graph(labels: Array, count: int, cues: Cues) -> Graph:
    xp = namespace(labels)
    planes = empty((2 + cues.codes.shape[0], *labels.shape), xp.int32, labels)
    planes[0, ...], planes[1, ...], planes[2:, ...] = cues.relief, cues.texture, cues.codes
    sums = region_sums(labels, planes, count)
    borders = in_order(border_sums(labels, cues.relief, cues.weights, count))
    return Graph(to_host(sums).astype(float, copy=False), to_host(borders))  # synchronize


def in_order(borders: Array) -> Array:
    xp = namespace(borders)
    return xp.take(borders, xp.argsort(borders[:, 0], stable=False), axis=0)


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
    sums = [
        area,
        relief / RELIEF_ONE,
        texture / (2 * level),
        *weighted_colors(graph.sums[3:], coding) / level,
    ]
    return Levels(sums, graph.borders, (1 / (2 * RELIEF_ONE), 1 / (LINK_GAIN * coding.unit)))
