"""The transform in array code, column by column."""

import math
from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace, widest_float
from gpushift.backend.libraries import Array


class Shear(NamedTuple):
    """t = u + slopes · (u − origin)."""

    slopes: tuple[tuple[float, ...], ...]
    origin: tuple[float, ...]

    def apply(self, columns: list[Array]) -> list[Array]:
        """Of one array an axis. They may broadcast."""
        return [
            sum((k * (u - at) for k, u, at in zip(row, columns, self.origin, strict=True) if k), column)
            for column, row in zip(columns, self.slopes, strict=True)
        ]


class TransformParams(NamedTuple):
    """Along each axis, u = scale · asinh((x − center) / scale).

    An infinite scale stands for u = x, and a scale of 0 for u = log x.
    """

    centers: tuple[float, ...]
    scales: tuple[float, ...]
    shear: Shear | None


def transform_axis(x: Array, center: float, scale: float) -> Array:
    if math.isinf(scale):
        return x
    return scale * namespace(x).asinh((x - center) / scale) if scale else namespace(x).log(x)


def transform_points(points: Array, params: TransformParams) -> Array:
    """Of shape (n, d), in the widest float. A twin may give float32 for float32."""
    wide = cast(points, widest_float(points))
    pairs = enumerate(zip(params.centers, params.scales, strict=True))
    columns = [transform_axis(wide[:, axis], *pair) for axis, pair in pairs]
    return namespace(points).stack(params.shear.apply(columns) if params.shear else columns, axis=1)
