"""How `blur` reads a sigma for each axis, for each image of a batch, or both."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, needs_gradient, widest_float
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.core.values import as_array, as_number, is_sequence


def as_sigma_table(sigma: Any, layout: Layout) -> Array:
    """Sigma in shape (1, axes), or (images, axes) along the first axis. It keeps its gradient."""
    is_array = hasattr(sigma, "ndim")
    table = _as_floats(sigma)
    xp, shape = namespace(table), find_table_shape(tuple(table.shape), layout, is_array)
    return xp.broadcast_to(xp.reshape(table, shape), (shape[0], len(layout.spatial_axes)))


def find_table_shape(shape: tuple[int, ...], layout: Layout, is_array: bool = True) -> tuple[int, ...]:
    """What a sigma of this shape means: (1 or images, 1 or axes). A flat list or tuple is always by axis."""
    axes = len(layout.spatial_axes)
    is_batch = 0 not in (layout.spatial_axes[0], layout.channel_axis)
    images = layout.shape[0] if is_batch else 1
    if not shape:
        return 1, 1
    if len(shape) == 2 and shape[0] in (1, images) and shape[1] in (1, axes):
        return shape
    by_axis, by_image = shape == (axes,), shape == (images,) and is_array and is_batch
    if by_axis and by_image and axes > 1:
        raise ValueError(
            f"a sigma of shape {shape} could be one for each image or one for each axis: "
            "pass sigma[:, None] for the images, or sigma[None, :] for the axes"
        )
    if by_axis or by_image:
        return (1, axes) if by_axis else (images, 1)
    batch = f", or an array of shape ({images},) or ({images}, {axes}) for the images" if is_batch else ""
    found = f"{shape[0]}" if len(shape) == 1 else f"shape {shape}"
    raise ValueError(f"sigma must be one value, or one for each of the {axes} axes{batch}, not {found}")


def _as_floats(sigma: Any) -> Array:
    if not (hasattr(sigma, "ndim") or is_sequence(sigma)):
        return np.array(as_number(sigma, "sigma"))
    if isinstance(sigma, list | tuple) and (tracked := [*filter(needs_gradient, sigma)]):
        return namespace(tracked[0]).stack([move_like(_as_floats(each), tracked[0]) for each in sigma])
    array = as_array(sigma, "sigma")
    return cast(array, widest_float(array))
