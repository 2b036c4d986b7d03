"""An image's shape, and a box within it, as kernels/voxels.cuh takes them."""

from collections.abc import Sequence

import numpy as np

from gpushift.backend.declarations import Struct

VOLUME_SHAPE = Struct("VolumeShape", depth="i4", height="i4", width="i4")
WHOLE = (slice(None),) * 3  # The core of a block that has no halo.


def describe_volume(shape: Sequence[int]) -> np.ndarray:
    return VOLUME_SHAPE(depth=shape[0], height=shape[1], width=shape[2])


def locate_core(core: Sequence[slice], shape: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Where the slices start along z, y and x, and where they stop."""
    starts, stops, _ = zip(*map(slice.indices, core, shape), strict=True)
    return starts, stops
