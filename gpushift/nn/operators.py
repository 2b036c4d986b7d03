"""The functions that are torch operators: the shapes of their results, and how they join a mapped axis."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gpushift.backend.arrays import working_float
from gpushift.backend.operators import Arguments, FunctionOperator
from gpushift.clustering import mean_shift_steps
from gpushift.core.images import Layout, image_layout
from gpushift.core.values import is_sequence
from gpushift.filters import blur, box_blur, ranklets
from gpushift.filters._blur import plan_blur, plan_box_blur, run_transpose
from gpushift.filters.sigmas import find_table_shape
from gpushift.nn.density import TracedDensity, has_fixed_form
from gpushift.segmentation import mean_shift_filter
from gpushift.tracking import back_project

Batched = tuple[Arguments, int] | None


def find_traced(name: str, args: tuple[Any, ...], kwargs: Arguments) -> Callable[..., Any] | None:
    """What stands for a public function in a graph, or None if this call can only run eagerly."""
    if name == "kde":
        return TracedDensity if has_fixed_form(*args, **kwargs) else None
    data = args[0] if args else kwargs.get("image", kwargs.get("points"))
    return OPERATORS[name].call if name in OPERATORS and isinstance(data, Tensor) else None


def _allocate_blurred(image: Tensor, **_: Any) -> Tensor:
    return torch.empty_like(image, dtype=torch.float32 if image.dtype == torch.bool else image.dtype)


def _allocate_ranklets(image: Tensor, size: Any, **_: Any) -> Tensor:
    leading = (len(size), 3) if is_sequence(size) else (3,)
    return image.new_empty((*leading, *image.shape), dtype=torch.float32)


def _allocate_filtered(
    image: Tensor, return_positions: bool, ndim: int, channel_axis: Any, **_: Any
) -> list[Tensor]:
    if not return_positions:
        return [image.new_empty(image.shape)]
    layout = image_layout(image.shape, ndim, channel_axis)
    shape = (*layout.pixel_shape, len(layout.spatial_axes))
    return [image.new_empty(image.shape), image.new_empty(shape, dtype=torch.int32)]


def _allocate_projection(image: Tensor, channel_axis: Any, **_: Any) -> Tensor:
    return image.new_empty(image_layout(image.shape, 2, channel_axis).pixel_shape, dtype=torch.float32)


def _allocate_moved(points: Tensor, **_: Any) -> Tensor:
    return points.new_empty(
        points.shape, dtype=points.dtype if points.is_floating_point() else working_float(points)
    )


def _transpose(plan: Callable[..., Any], mask: Tensor | None, **arguments: Any) -> Tensor | None:
    return run_transpose(arguments["image"], plan(**arguments)) if mask is None else None


def _find_sample_layout(arguments: Arguments, mapped: Collection[str]) -> Layout:
    shape = arguments["image"].shape["image" in mapped :]
    return image_layout(shape, arguments["ndim"], arguments["channel_axis"])


def _batch_images(arguments: Arguments, mapped: Collection[str], size: int) -> Batched:
    """The mapped axis is one more batch axis, once the others are named."""
    if list(mapped) != ["image"] or arguments.get("mask") is not None:
        return None
    layout = _find_sample_layout(arguments, mapped)
    channel_axis = None if layout.channel_axis is None else layout.channel_axis + 1
    return arguments | {"ndim": len(layout.spatial_axes), "channel_axis": channel_axis}, 0


def _batch_blur(arguments: Arguments, mapped: Collection[str], size: int) -> Batched:
    image, sigma = arguments["image"], arguments["sigma"]
    if isinstance(sigma, Tensor):
        rows, columns = find_table_shape(
            sigma.shape["sigma" in mapped :], _find_sample_layout(arguments, mapped)
        )
        if rows > 1:
            return None
        sigma = sigma.reshape(-1, columns)
    elif is_sequence(sigma) and any(map(is_sequence, sigma)):
        return None
    image = image if "image" in mapped else image.expand(size, *image.shape)
    return _batch_images(arguments | {"image": image, "sigma": sigma}, ["image"], size)


def _batch_ranklets(arguments: Arguments, mapped: Collection[str], size: int) -> Batched:
    found = _batch_images(arguments, mapped, size)
    return found and (found[0], 1 + is_sequence(arguments["size"]))


def _batch_steps(arguments: Arguments, mapped: Collection[str], size: int) -> Batched:
    expected = {"points"} if arguments["weights"] is None else {"points", "weights"}
    return (arguments, 0) if set(mapped) == expected and arguments["points"].ndim > 2 else None


OPERATORS = {
    operator.name: operator
    for operator in (
        FunctionOperator(
            blur,
            _allocate_blurred,
            has_gradient=True,
            batch=_batch_blur,
            transpose=partial(_transpose, plan_blur),
        ),
        FunctionOperator(
            box_blur,
            _allocate_blurred,
            has_gradient=True,
            batch=_batch_images,
            transpose=partial(_transpose, plan_box_blur),
        ),
        FunctionOperator(ranklets, _allocate_ranklets, has_gradient=False, batch=_batch_ranklets),
        FunctionOperator(mean_shift_filter, _allocate_filtered, has_gradient=False, batch=_batch_images),
        FunctionOperator(back_project, _allocate_projection, has_gradient=False),
        FunctionOperator(mean_shift_steps, _allocate_moved, has_gradient=True, batch=_batch_steps),
    )
}
