"""Box passes that differ between the images along a batch's first axis."""

import math
from collections.abc import Callable
from typing import Any

from gpushift.backend.arrays import contiguous, dtype_name, has_float64, namespace, reshape
from gpushift.backend.libraries import Array
from gpushift.filters.passes import AxisPasses, Passes, is_oversized, plan_arithmetic, run_passes
from gpushift.ops.box import Box, reach
from gpushift.ops.box_batch import box_lines_by_image

# One entry for all the images, or one for each. All name the same axes, and some may have no boxes.
BatchPasses = tuple[Passes, ...]

IDENTITY = Box(1, 0, 1.0, 0.0)


def run_batch_passes(images: Array, batch: BatchPasses, mode: str) -> Array:
    """`run_passes`, with one call of the op for each axis, however many images there are."""
    if len(batch) == 1:
        return _run_any_passes(images, batch[0], mode)
    shape, axes = tuple(images.shape), [axis for axis, _ in batch[0]]
    by_axis = {axis: [passes[k].boxes for passes in batch] for k, axis in enumerate(axes)}
    pooled = tuple(AxisPasses(axis, sum(each, ())) for axis, each in by_axis.items() if any(map(reach, each)))
    if not pooled or any(is_oversized(box, shape[axis]) for axis, boxes in pooled for box in boxes):
        return map_images(_run_any_passes, images, batch, mode)
    formats = plan_arithmetic(pooled, dtype_name(images), has_float64(images))
    for (axis, _), arithmetic in zip(pooled, formats, strict=True):
        lines = shape[0], math.prod(shape[1:axis]), shape[axis], math.prod(shape[axis + 1 :])
        boxes = _make_uniform(by_axis[axis])
        images = box_lines_by_image(reshape(contiguous(images), lines), boxes, mode, arithmetic)
    return reshape(images, shape)


def map_images(function: Callable[..., Array], images: Array, batch: BatchPasses, *options: Any) -> Array:
    """`function(images, passes, *options)`, image by image if each has passes of its own."""
    if len(batch) == 1:
        return function(images, batch[0], *options)
    parts = [function(images[k : k + 1, ...], passes, *options) for k, passes in enumerate(batch)]
    return namespace(images).concat(parts)


def _run_any_passes(image: Array, passes: Passes, mode: str) -> Array:
    """`run_passes`, where an axis or all of them may have nothing to do."""
    passes = tuple([each for each in passes if reach(each.boxes)])
    return run_passes(image, passes, mode) if passes else namespace(image).astype(image, image.dtype)


def _make_uniform(each: list[tuple[Box, ...]]) -> list[tuple[Box, ...]]:
    """Boxes of one form, as the op wants. A plain box is a narrower one with edge taps of full weight."""
    is_extended = any(box.edge_weight for boxes in each for box in boxes)

    def convert(box: Box) -> Box:
        is_plain = is_extended and not box.edge_weight
        return box._replace(radius=box.radius - 1, edge_weight=box.weight) if is_plain else box

    return [tuple(map(convert, boxes)) if reach(boxes) else (IDENTITY,) for boxes in each]
