"""Launches kernels/transform.cu."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, empty, widest_float, working_float
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import Module, c_type, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.transform.portable import TransformParams

_MAX_AXES, _THREADS = 3, 256
_MIN_SINGLE_POINTS = 2**16  # Fewer take too little time in float64 to matter.
_SINGLE_RANGE = 1e20  # Parameters within this factor of 1 leave float32 room.
_STRUCTS = {
    real: Struct(
        name,
        **dict.fromkeys(("center_high", "center_low", "scale", "inverse", "origin"), f"3{code}"),
        slopes=f"9{code}",
    )
    for real, name, code in (("float32", "SingleParams", "f4"), ("float64", "DoubleParams", "f8"))
}
_MODULE = Module("transform.cu", *_STRUCTS.values())


def transform_points(points: Array, params: TransformParams) -> Any:
    count, axes = points.shape
    if axes > _MAX_AXES or 0 in params.scales:
        return NotImplemented
    centers, scales, origin, slopes = np.zeros(3), np.full(3, np.inf), np.zeros(3), np.zeros((3, 3))
    centers[:axes], scales[:axes] = params.centers, params.scales
    if params.shear:
        slopes[:axes, :axes], origin[:axes] = params.shear
    sizes = np.r_[scales[np.isfinite(scales)], 1 / scales, abs(centers), abs(slopes).ravel()]
    is_single = count >= _MIN_SINGLE_POINTS and sizes.max() < _SINGLE_RANGE
    points = contiguous(cast(points, working_float(points) if is_single else widest_float(points)))
    real, out = dtype_name(points), empty((count, axes), points.dtype, points)
    high = centers.astype(real)
    values = _STRUCTS[real](
        center_high=high,
        center_low=centers - high,
        scale=scales,
        inverse=1 / scales,
        origin=origin,
        slopes=slopes.ravel(),
    )
    kernel = _MODULE.kernel("transform_points", c_type(points), _STRUCTS[real].name)
    kernel(ceil_div(count, _THREADS), _THREADS, points, np.int64(count), np.int32(axes), values, out)
    return out
