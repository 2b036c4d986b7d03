"""Drawing regions on an image of any type and any number of channels."""

from collections.abc import Sequence

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, is_floating, namespace, working_float
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.core.values import as_integer, per_axis
from gpushift.segmentation.planes import find_present
from gpushift.segmentation.stats import BULK_QUANTILES, ImageStats, measure_image

_PIXELS_PER_LINE_WIDTH = 800  # About a screen's height.
_LINE_OFFSETS = (1, -1, 2, -2)  # A line of width n marks the pixels that differ from the first n of these.
_MARGIN = 0.2  # Of the objects' range, added at both ends so that the background shows.
_MIN_SHARED_RANGE = 0.5  # Channels that each span this fraction of their joint range are stretched together.


def _stretch_to_rgb(
    image: Array, present: Array | None, stats: ImageStats | None, has_background: bool
) -> list[Array]:
    """An image of shape (..., channels) as 8-bit red, green and blue.

    It shows the first three channels, or else the first as gray. 8-bit values stay as they are. Others
    are stretched to the range of their bulk: the three channels together if they share a range, as a
    photo's do, or else each by itself. A pixel that is not finite, or is false in `present`, is black.
    With a background, `present` marks the objects, which only set the range.
    """
    xp = namespace(image)
    planes = contiguous(xp.moveaxis(image[..., : 3 if image.shape[-1] >= 3 else 1], -1, 0))
    measured, shown = find_present(planes, present), xp.unstack(planes)
    present = find_present(planes, None) if has_background else measured
    if has_background and not xp.any(measured):  # synchronize
        measured = present
    if measured is not None and not xp.any(measured):  # synchronize
        shown = [xp.zeros_like(measured, dtype=xp.uint8)]
    elif dtype_name(planes) != "uint8":
        ends = np.array(_choose_display_range(stats or measure_image(planes, measured), len(shown)))
        if has_background:
            ends += np.diff(ends) * [-_MARGIN, _MARGIN]
        shown = [_stretch(plane, *pair) for plane, pair in zip(shown, ends.tolist(), strict=True)]
    shown = [plane if present is None else plane * cast(present, xp.uint8) for plane in shown]
    return shown * (3 // len(shown))


def _choose_display_range(stats: ImageStats, channels: int) -> list[list[float]]:
    """The values that become black and white in each channel."""
    low, high = stats.low[:channels], stats.high[:channels]
    if stats.pairs.size:
        bulk = np.quantile(stats.pairs[0, :channels], BULK_QUANTILES, axis=1)
        low, high = np.where(bulk[0] < bulk[1], bulk, [low, high])  # A constant bulk would show nothing.
    if (high - low).min() > _MIN_SHARED_RANGE * (high.max() - low.min()):
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    return np.stack([low, high], axis=1).tolist()


def _stretch(plane: Array, low: float, high: float) -> Array:
    xp = namespace(plane)
    if low == high:
        return xp.full_like(plane, 128, dtype=xp.uint8)
    plane = cast(plane, working_float(plane))
    plane = xp.clip(xp.where(xp.isnan(plane), low, plane), low, high)
    fraction = (plane / 2 - low / 2) / (high / 2 - low / 2)  # Halves cannot overflow.
    return cast(xp.round(xp.clip(fraction, 0, 1) * 255), xp.uint8)


def parse_color(color: Sequence[int]) -> list[int]:
    return [as_integer(part, "color", 0, 255) for part in per_axis(color, "color", 3)]


def choose_line_width(shape: tuple[int, ...]) -> int:
    """Borders thicken with the image, to survive being shrunk to a screen."""
    return min(len(_LINE_OFFSETS), 1 + min(shape[-2:]) // _PIXELS_PER_LINE_WIDTH)


def draw_borders(
    image: Array,
    labels: Array,
    axes: int,
    width: int,
    color: Sequence[int],
    has_background: bool = False,
    stats: ImageStats | None = None,
) -> Array:
    """8-bit RGB with borders drawn in each slice. For a tile, `stats` is the whole image's."""
    xp = namespace(labels)
    present, border = labels >= 0, xp.zeros_like(labels, dtype=xp.bool)
    for later_axes in range(min(2, axes)):
        for step in _LINE_OFFSETS[:width]:
            parts = (slice(-abs(step)), slice(abs(step), None))
            sides = [(..., part, *[slice(None)] * later_axes) for part in parts]
            own, beside = sides if step > 0 else sides[::-1]
            border[own] |= (labels[own] != labels[beside]) & (present[beside] | has_background)
    border &= present | has_background
    planes = zip(color, _stretch_to_rgb(image, present, stats, has_background), strict=True)
    return xp.stack([xp.where(border, *pair) for pair in planes], axis=-1)


def paint_regions(image: Array, rows: Array, means: Array, layout: Layout) -> Array:
    """The image with each pixel in its row of `means`, (regions, channels). Row -1 leaves it as it is."""
    xp, stack = namespace(image), layout.to_stack(image)
    if means.shape[0]:
        means = cast(means if is_floating(image) else xp.round(means), working_float(image))
        colors = xp.reshape(xp.take(means, xp.reshape(rows, (-1,)), axis=0), tuple(stack.shape))
        stack = xp.where(xp.reshape(rows >= 0, (*stack.shape[:-1], 1)), colors, cast(stack, colors.dtype))
    return contiguous(layout.from_stack(xp.astype(stack, image.dtype)))
