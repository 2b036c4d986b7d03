"""What is measured at each pixel: the steps that the mean-shift filter leaves, texture, and edge strength.

Each is a local function of the image, so a tile with `compute_halo` pixels around it gives what the whole
image gives.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace, reshape
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.components import NO_LINK, slice_links
from gpushift.ops.contrast import AXIS_WEIGHT, MAX_GRADIENT, convolve_tent, measure_gradient, measure_links
from gpushift.ops.mean_shift_filter import shift_pixels
from gpushift.segmentation.despeckle import remove_outliers
from gpushift.segmentation.hex_grid import HexGridPrior
from gpushift.segmentation.params import SegmentParams
from gpushift.segmentation.quantize import COLOR_GAIN, weight_colors

STRENGTH_GAIN = 256  # Edge strengths keep eight bits of fraction.
GRADIENT_GAIN = 2 * COLOR_GAIN  # A central difference of weighted colors spans two pixels.

_EDGE_WIDTH = 5  # Of the tent under which edges are measured: a sigma of 2 pixels.
_SURROUND_WIDTH = 19  # Of the tent that gives the mean gradient around an edge: a sigma of 8.
_GRADIENT_FLOOR = 2.5  # In levels a pixel. Added to that mean, so that noise in a flat area is no edge.
_VALUES_PER_CHUNK = 2**18


class PixelFeatures(NamedTuple):
    quantized: Array  # int16 (channels, z, y, x)
    texture: Array  # int32 (z, y, x): the gradient before smoothing
    edge_strength: Array  # int32 (z, y, x): the gradient after smoothing, over the mean gradient around it
    weights: Array  # int16 (axes, z, y, x): the links' weights, which are the steps in the filtered image


def compute_halo(params: SegmentParams) -> tuple[int, ...]:
    """How far along z, y and x a cell's fragments and sums depend on pixels outside it."""
    edges = _EDGE_WIDTH + _SURROUND_WIDTH - 1  # Two tents and a central difference.
    links = (params.window.max_iter * max(pair) + 1 for pair in params.window.radii)
    return tuple(max(reach, edges) + 1 for reach in links)  # `remove_outliers` reads one more.


def compute_features(
    quantized: Array, present: Array | None, params: SegmentParams, origin: tuple[int, ...]
) -> PixelFeatures:
    """`origin` is the position of the block's first pixel in the image."""
    if params.outlier_channels:
        quantized = remove_outliers(quantized, present, params.outlier_channels)
    weights = _measure_filtered_links(quantized, present, params, origin)
    texture, gradient = _measure_gradients(quantized, present, params)
    surround = _make_smoother(present, _SURROUND_WIDTH, params)(gradient)
    floor = math.ceil(GRADIENT_GAIN * _GRADIENT_FLOOR * params.quantizer.steps_per_level)
    edge_strength = gradient * STRENGTH_GAIN // (surround + floor)
    if params.hex_grid is not None:
        _add_hex_grid(weights, edge_strength, params.hex_grid, origin)
    if present is not None:
        _unlink_missing(weights, present)
    return PixelFeatures(quantized, texture, edge_strength, weights)


def _measure_filtered_links(
    quantized: Array, present: Array | None, params: SegmentParams, origin: tuple[int, ...]
) -> Array:
    batch = None if present is None else present[None, ...]
    window = params.window._replace(origin=origin)
    filtered, _ = shift_pixels(quantized[None, ...], batch, window, False, True)
    return measure_links(filtered[0, ...], params.axes)


def _add_hex_grid(weights: Array, edge_strength: Array, grid: HexGridPrior, origin: tuple[int, ...]) -> None:
    xp, sites = namespace(weights), grid.color_sites(origin, edge_strength)
    for axis in range(-weights.shape[0], 0):
        near, far = slice_links(axis)
        crosses = cast(sites[near] != sites[far], xp.int16)
        capped = xp.clip(weights[axis, *near], None, NO_LINK - 1 - grid.link_weight)
        weights[axis, *near] = capped + crosses * grid.link_weight
        edge_strength[near] += crosses * round(STRENGTH_GAIN * grid.edge_strength)


def _unlink_missing(weights: Array, present: Array) -> None:
    for axis in range(-weights.shape[0], 0):
        near, far = slice_links(axis)
        both = present[near] & present[far]
        weights[axis, *near] = namespace(weights).where(both, weights[axis, *near], NO_LINK)


def _measure_gradients(quantized: Array, present: Array | None, params: SegmentParams) -> tuple[Array, Array]:
    """The texture, from the lightness or from all bands, and the gradient of the smoothed colors."""
    xp, channels = namespace(quantized), quantized.shape[0]
    colors = weight_colors(quantized, params.quantizer)
    smooth = _make_smoother(present, _EDGE_WIDTH, params)
    textured = 1 if params.quantizer.is_rgb else channels
    if present is not None:  # Fill holes from their surroundings, or their rims would count as texture.
        for k in range(textured):
            colors[k, ...] = xp.where(present, colors[k, ...], smooth(colors[k, ...]))
    weights = tuple(round(AXIS_WEIGHT / side**2) for side in params.aspect)
    texture = measure_gradient(colors[:textured, ...], params.axes, weights)
    per_chunk = max(1, chunk_size(_VALUES_PER_CHUNK, quantized) // math.prod(quantized.shape[1:]))
    for some in iter_slices(channels, per_chunk):
        colors[some, ...] = smooth(colors[some, ...])
    return texture, measure_gradient(colors, params.axes, weights)


def _make_smoother(present: Array | None, width: int, params: SegmentParams) -> Callable[[Array], Array]:
    """A tent blur of int32 planes. With missing pixels it is blur(I × present) / blur(present)."""
    odd = {
        axis: 2 * round((width / params.aspect[axis] - 1) / 2) + 1 for axis in range(-1, -1 - params.axes, -1)
    }
    tents = [(axis, own) for axis, own in odd.items() if own > 1]

    def blur(planes: Array) -> Array:
        shape, gain = tuple(planes.shape), tents[0][1]
        for done, (axis, own) in enumerate(tents):
            # A tent sums to width². Between axes the means stay `gain` times too large, to keep fractions.
            divisor = own**2 * (gain if done == len(tents) - 1 else 1) // (gain if done == 0 else 1)
            lines = reshape(planes, (-1, shape[axis], math.prod(shape[len(shape) + axis + 1 :])))
            planes = convolve_tent(lines, own, divisor)
        return reshape(planes, shape)

    if present is None:
        return blur
    xp, one = namespace(present), MAX_GRADIENT  # The largest fixed point that the blur has room for.
    weight = xp.clip(blur(cast(present, xp.int32) * one), 1, None)

    def blur_present(planes: Array) -> Array:
        means = cast(blur(xp.where(present, planes, 0)), xp.int64)
        means *= one
        means //= weight
        return cast(means, xp.int32)

    return blur_present
