"""Blur an image of any type, with or without a mask."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    arange,
    cast,
    contiguous,
    detach,
    dtype_name,
    namespace,
    needs_gradient,
    widest_float,
    working_float,
)
from gpushift.backend.dispatch import get_portable
from gpushift.backend.libraries import Array
from gpushift.filters.batches import map_images
from gpushift.filters.linear import LinearBlur
from gpushift.filters.passes import AxisPasses, Passes, run_passes
from gpushift.filters.widths import sum_taps_outside
from gpushift.ops.box import split_passes
from gpushift.ops.masking import divide_by_weights, restore_dtype, zero_masked

_NATIVE_DTYPES = {"float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32"}


def blur_unmasked(image: Array, blur: LinearBlur) -> Array:
    """Types that the ops do not read are converted to floats and back. Only the CPU's read float16."""
    if dtype_name(image) in _NATIVE_DTYPES or (isinstance(image, np.ndarray) and image.dtype == np.float16):
        return blur(image)
    return restore_dtype(blur_unmasked(cast(image, _choose_float(image)), blur), image)


def blur_masked(image: Array, valid: Array, blur: LinearBlur) -> Array:
    """Normalized convolution: blur(image × valid) / blur(valid)."""
    xp, varying_axes = namespace(image), {axis for axis, _ in blur.batch[0]}
    if len(blur.batch) > 1:
        varying_axes.add(0)
    shape = tuple(image.shape[axis] if axis in varying_axes else n for axis, n in enumerate(valid.shape))
    weights = blur(xp.broadcast_to(xp.astype(valid, _choose_float(image)), shape))
    if blur.mode == "constant":  # The zeros outside count as valid, in a window that holds a valid pixel.
        outside = map_images(_compute_weight_outside, detach(weights), blur.batch)
        if needs_gradient(weights):  # Sigma's gradient may come from the less accurate 1 − blur(ones).
            inside = blur(xp.ones_like(weights))
            outside = outside + (detach(inside) - inside)
        weights = xp.where(weights > 0, weights + outside, 0.0)
    zero, divide = zero_masked, divide_by_weights
    if needs_gradient(image) or needs_gradient(weights):  # Only array code is recorded.
        zero, divide = get_portable(zero), get_portable(divide)
    image = contiguous(image)
    return divide(blur(zero(image, valid, dtype_name(weights))), weights, image)


def _compute_weight_outside(like: Array, passes: Passes) -> Array:
    """The fraction of each pixel's window that lies outside the image.

    1 − blur(ones) would leave rounding errors larger than the weights in a window's far corners.
    """
    xp = namespace(like)
    fraction = xp.zeros_like(like[(slice(1),) * like.ndim])
    for axis, boxes in passes:
        positions = cast(arange(like.shape[axis], like), widest_float(like))
        outside = xp.zeros_like(positions)
        for box in split_passes(boxes):
            before = sum_taps_outside(box, positions)
            outside = run_passes(outside, (AxisPasses(0, (box,)),), "constant") + before + xp.flip(before)
        outside = xp.reshape(cast(outside, like.dtype), (-1,) + (1,) * (like.ndim - 1 - axis))
        fraction = fraction + outside * (1 - fraction)
    return fraction


def _choose_float(image: Array) -> Any:
    """Integers take the widest, so that every device and every tiling rounds them alike."""
    return widest_float(image) if "int" in dtype_name(image) else working_float(image)
