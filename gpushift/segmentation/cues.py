"""What is measured at each pixel: the steps that the filter leaves, texture, and edges.

Each cue is a pure function of a block, so a tile with `Plan.halo` pixels around it gives what the whole
image gives.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace, reshape
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.components import NO_LINK, Joining, link_ends
from gpushift.ops.contrast import MAX_GRADIENT, gradient, link_weights, tent_sums
from gpushift.ops.mean_shift_filter import Window, joint_shift
from gpushift.segmentation.coding import COLOR_GAIN, Coding, weighted_colors
from gpushift.segmentation.honeycomb import Honeycomb
from gpushift.segmentation.speckle import without_strays

RELIEF_ONE = 256

_EDGE_WIDTH = 5  # Of the box that, applied twice, smooths the image before edges are measured.
_SURROUND_WIDTH = 19  # Of the box that, applied twice, gives an edge's surroundings.
_CALM = 2.5  # Surroundings count as sloping by at least this, in levels a pixel.
_VALUES_AT_ONCE = 2**18


class Plan(NamedTuple):
    """Every choice that depends on the whole image."""

    axes: int
    coding: Coding
    window: Window
    joining: Joining
    honeycomb: Honeycomb | None
    stray_bands: tuple[int, ...]  # The planes of codes that are cleared of lone values.

    @property
    def halo(self) -> tuple[int, ...]:
        """How far along z, y and x a pixel's fragment and sums depend on pixels outside its cell."""
        edges = _EDGE_WIDTH + _SURROUND_WIDTH - 1
        return tuple(max(self.window.max_iter * max(pair) + 1, edges) + 1 for pair in self.window.reach)


class Cues(NamedTuple):
    """What the later stages read at each pixel."""

    codes: Array  # int16 (channels, z, y, x)
    texture: Array  # int32 (z, y, x): the finest gradient
    relief: Array  # int32 (z, y, x): the smoothed gradient, over that of the surroundings
    weights: Array  # int16 (axes, z, y, x): the steps between neighbours after the filter


def pixel_cues(codes: Array, present: Array | None, plan: Plan, origin: tuple[int, ...]) -> Cues:
    """`origin` is the place of the block's first pixel in the image."""
    codes = without_strays(codes, present, plan.stray_bands) if plan.stray_bands else codes
    weights = _filtered_steps(codes, present, plan, origin)
    texture, edges = _gradients(codes, present, plan)
    surroundings = _smoother(present, _SURROUND_WIDTH, plan.axes)(edges)
    calm = math.ceil(2 * COLOR_GAIN * _CALM * plan.coding.unit)
    relief = edges * RELIEF_ONE // (surroundings + calm)
    if plan.honeycomb is not None:
        _add_walls(weights, relief, plan.honeycomb, origin)
    if present is not None:
        _cut_links(weights, present)
    return Cues(codes, texture, relief, weights)


def _filtered_steps(codes: Array, present: Array | None, plan: Plan, origin: tuple[int, ...]) -> Array:
    batch = None if present is None else present[None, ...]
    window = plan.window._replace(origin=origin)
    filtered, _ = joint_shift(codes[None, ...], batch, window, False, True)
    return link_weights(filtered[0, ...], plan.axes)


def _add_walls(weights: Array, relief: Array, honeycomb: Honeycomb, origin: tuple[int, ...]) -> None:
    xp, sites = namespace(weights), honeycomb.site_colors(origin, relief)
    for axis in range(-weights.shape[0], 0):
        near, far = link_ends(axis)
        walls = cast(sites[near] != sites[far], xp.int16)
        steps = xp.clip(weights[axis, *near], None, NO_LINK - 1 - honeycomb.step)
        weights[axis, *near] = steps + walls * honeycomb.step
        relief[near] += walls * honeycomb.relief


def _cut_links(weights: Array, present: Array) -> None:
    for axis in range(-weights.shape[0], 0):
        near, far = link_ends(axis)
        both = present[near] & present[far]
        weights[axis, *near] = namespace(weights).where(both, weights[axis, *near], NO_LINK)


def _gradients(codes: Array, present: Array | None, plan: Plan) -> tuple[Array, Array]:
    """That of the lightness, or of all bands, and that of the smoothed colours."""
    xp, channels = namespace(codes), codes.shape[0]
    colors, smoothed = weighted_colors(codes, plan.coding), _smoother(present, _EDGE_WIDTH, plan.axes)
    textured = channels if plan.coding.white is None else 1
    for k in range(textured) if present is not None else ():  # A hole's rim is no texture.
        colors[k, ...] = xp.where(present, colors[k, ...], smoothed(colors[k, ...]))
    texture = gradient(colors[:textured, ...], plan.axes)
    for some in iter_slices(
        channels, max(1, chunk_size(_VALUES_AT_ONCE, codes) // math.prod(codes.shape[1:]))
    ):
        colors[some, ...] = smoothed(colors[some, ...])
    return texture, gradient(colors, plan.axes)


def _smoother(present: Array | None, width: int, axes: int) -> Callable[[Array], Array]:
    """A blur of int32 planes, which gives missing pixels no weight and fills in those near the others."""

    def blurred(planes: Array) -> Array:
        shape = tuple(planes.shape)
        for done in range(axes):
            # Between axes the means are `width` times too large, which keeps their fractions.
            divisor = width ** (2 - (done == 0) + (done == axes - 1))
            lines = reshape(planes, (-1, shape[-1 - done], math.prod(shape[len(shape) - done :])))
            planes = tent_sums(lines, width, divisor)
        return reshape(planes, shape)

    if present is None:
        return blurred
    xp, one = namespace(present), MAX_GRADIENT
    weight = xp.clip(blurred(cast(present, xp.int32) * one), 1, None)

    def smoothed(planes: Array) -> Array:
        means = cast(blurred(xp.where(present, planes, 0)), xp.int64)
        means *= one
        means //= weight
        return cast(means, xp.int32)

    return smoothed
