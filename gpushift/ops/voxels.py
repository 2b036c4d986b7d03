"""An image's shape as kernels/voxels.cuh takes it."""

from collections.abc import Sequence

import numpy as np

from gpushift.backend.declarations import Struct

VOLUME_SHAPE = Struct("VolumeShape", depth="i4", height="i4", width="i4")


def describe_volume(shape: Sequence[int]) -> np.ndarray:
    return VOLUME_SHAPE(depth=shape[0], height=shape[1], width=shape[2])
