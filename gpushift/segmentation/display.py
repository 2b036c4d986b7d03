"""Making any image, and its regions, visible."""

from collections.abc import Sequence

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, is_floating, namespace, working_float
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.segmentation.planes import present_pixels
from gpushift.segmentation.survey import Survey, survey

_PIXELS_PER_LINE_WIDTH = 800


def _stretched_planes(image: Array, present: Array | None, found: Survey | None) -> list[Array]:
    """An image of shape (..., channels) as 8-bit red, green and blue.

    It shows the first three channels, or else the first as grey. 8-bit values stay as they are. Others
    are stretched so that 0.5% of the pixels saturate at each end: the three channels together if they
    share a range, as a photo's do, or else each by itself. A pixel that is not finite, or is false in
    `present`, is black.
    """
    xp = namespace(image)
    planes = contiguous(xp.moveaxis(image[..., : 3 if image.shape[-1] >= 3 else 1], -1, 0))
    present, shown = present_pixels(planes, present), xp.unstack(planes)
    if present is not None and not xp.any(present):  # synchronize
        shown = [xp.zeros_like(present, dtype=xp.uint8)]
    elif dtype_name(planes) != "uint8":
        ends = _ends(found or survey(planes, present), len(shown))
        shown = [_to_bytes(plane, *pair) for plane, pair in zip(shown, ends, strict=True)]
    shown = [plane if present is None else plane * cast(present, xp.uint8) for plane in shown]
    return shown * (3 // len(shown))


def _ends(found: Survey, channels: int) -> list[list[float]]:
    """The values that become black and white in each channel."""
    low, high = found.low[:channels], found.high[:channels]
    if found.pairs.size:
        bulk = np.quantile(found.pairs[0, :channels], [0.005, 0.995], axis=1)
        low, high = np.where(bulk[0] < bulk[1], bulk, [low, high])  # Or all there is to see is rare.
    if (high - low).min() > (high.max() - low.min()) / 2:
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    return np.stack([low, high], axis=1).tolist()


def _to_bytes(plane: Array, low: float, high: float) -> Array:
    xp = namespace(plane)
    if low == high:
        return xp.full_like(plane, 128, dtype=xp.uint8)
    plane = cast(plane, working_float(plane))
    plane = xp.clip(xp.where(xp.isnan(plane), low, plane), low, high)
    share = (plane / 2 - low / 2) / (high / 2 - low / 2)  # Halves cannot overflow.
    return cast(xp.round(xp.clip(share, 0, 1) * 255), xp.uint8)


def line_width(shape: tuple[int, ...]) -> int:
    """Borders thicken with the image, to survive being shrunk to a screen."""
    return min(4, 1 + min(shape[-2:]) // _PIXELS_PER_LINE_WIDTH)


def outlined(
    image: Array, labels: Array, axes: int, width: int, ink: Sequence[int], found: Survey | None = None
) -> Array:
    """8-bit RGB with borders drawn in each slice. For a tile, `found` is the whole image's survey."""
    xp = namespace(labels)
    present, border = labels >= 0, xp.zeros_like(labels, dtype=xp.bool)
    for later_axes in range(min(2, axes)):
        for step in (1, -1, 2, -2)[:width]:
            parts = (slice(-abs(step)), slice(abs(step), None))
            sides = [(..., part, *[slice(None)] * later_axes) for part in parts]
            own, beside = sides if step > 0 else sides[::-1]
            border[own] |= (labels[own] != labels[beside]) & present[beside]
    border &= present
    planes = zip(ink, _stretched_planes(image, present, found), strict=True)
    return xp.stack([xp.where(border, *pair) for pair in planes], axis=-1)


def painted(image: Array, rows: Array, means: Array, layout: Layout) -> Array:
    """The image with each pixel in its row of `means`, (regions, channels). Row -1 leaves it as it is."""
    xp, stack = namespace(image), layout.stacked(image)
    if means.shape[0]:
        means = cast(means if is_floating(image) else xp.round(means), working_float(image))
        colors = xp.reshape(xp.take(means, xp.reshape(rows, (-1,)), axis=0), tuple(stack.shape))
        stack = xp.where(xp.reshape(rows >= 0, (*stack.shape[:-1], 1)), colors, cast(stack, colors.dtype))
    return contiguous(layout.unstacked(xp.astype(stack, image.dtype)))
