"""The blocks of one image, which are (*spatial, channels), as the in-memory steps take them."""

import numpy as np

from gpushift.backend.arrays import as_numpy_view, cast, contiguous, namespace
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.segmentation.planes import find_present, parse_image, to_planes


def describe_layout(array: Array) -> Layout:
    """Every axis is spatial but the last."""
    return Layout(tuple(array.shape), tuple(range(array.ndim - 1)), array.ndim - 1)


def read_block(block: Array, mask: Array | None) -> tuple[Array, Array | None]:
    """Its (channels, z, y, x) planes, and where they are present, or None for everywhere."""
    array, layout, valid = parse_image(block, mask, block.ndim - 1, -1)
    planes = contiguous(to_planes(as_numpy_view(array), layout)[0, ...])
    present = find_present(planes, None if valid is None else valid[0, ...])
    return planes, None if present is None or namespace(planes).all(present) else present  # synchronize


def narrow_labels(labels: Array, count: int, axes: int) -> Array:
    """A tile's (z, y, x) fragments in its spatial shape and the narrowest type: from 1, with 0 for none."""
    xp = namespace(labels)
    return xp.reshape(cast(labels + 1, getattr(xp, np.min_scalar_type(count).name)), labels.shape[-axes:])
