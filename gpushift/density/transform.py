"""The coordinates in which a density is estimated: a transform of each axis, and then a shear."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from gpushift.backend.arrays import namespace, needs_gradient
from gpushift.backend.libraries import Array
from gpushift.core.values import as_choice, per_axis
from gpushift.density.dataset import Dataset
from gpushift.density.domain import Domain
from gpushift.ops import transform as ops
from gpushift.ops.transform import Shear, TransformParams

_CENTRAL_QUANTILES = [0.1, 0.9]  # Between which rounding must be hidden.


@dataclass(frozen=True)
class AxisTransform:
    """One axis's coordinate u: x itself, log x, or scale · asinh((x − center) / scale).

    `low` and `high` are edges that were found in the data, at which the kernels are reflected.
    """

    name: Literal["log", "asinh"] | None = None
    center: float = 0.0
    scale: float = math.inf
    low: float = -math.inf
    high: float = math.inf

    @property
    def has_edge(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    def forward(self, x: Array) -> np.ndarray:
        """On the host. Under "log", what is not above 0 gives −inf."""
        with np.errstate(divide="ignore"):
            x = np.maximum(x, 0.0) if self.name == "log" else np.asarray(x, np.float64)
            return ops.portable.transform_axis(np.asarray(x), self.center, self.scale)

    def inverse(self, u: Array) -> Array:
        if self.name is None:
            return u
        xp = namespace(u)
        return xp.exp(u) if self.name == "log" else self.center + self.scale * xp.sinh(u / self.scale)

    def log_slope(self, u: Array) -> Array:
        """log du/dx, as a function of u."""
        if self.name != "asinh":
            return -u if self.name else 0.0
        size = abs(u) / self.scale
        return math.log(2) - size - namespace(u).log1p(namespace(u).exp(-2 * size))  # −log cosh

    def __str__(self) -> str:
        names = {
            None: [],
            "log": ["log"],
            "asinh": [f"asinh about {self.center:.4g} at scale {self.scale:.3g}"],
        }
        edges = [f"edge at {end:.4g}" for end in (self.low, self.high) if math.isfinite(end)]
        return ", ".join(names[self.name] + edges) or "none"


IDENTITY, LOG = AxisTransform(), AxisTransform("log", scale=0.0)
AxisRequest = AxisTransform | Literal["auto", "log", "asinh"] | None
TransformLike = AxisRequest | Sequence[AxisRequest]


def as_requests(transform: TransformLike, dimensions: int) -> list[AxisTransform | str]:
    """For each axis its transform, or "auto" or "asinh" where that is still to be fitted."""
    found: list[AxisTransform | str] = []
    for item in per_axis(transform, "transform", dimensions):
        if item is None or isinstance(item, AxisTransform):
            found.append(item or IDENTITY)
        else:
            found.append(LOG if as_choice(item, "transform", ("auto", "log", "asinh")) == "log" else item)
    return found


@dataclass(frozen=True)
class Transform:
    """From the data's x, through each axis's u, to t. The shear keeps volumes, and leaves axes with edges."""

    axes: tuple[AxisTransform, ...]
    shear: Shear | None = None

    @property
    def is_identity(self) -> bool:
        return self.shear is None and all(axis == IDENTITY for axis in self.axes)

    @property
    def is_linear(self) -> bool:
        return not any(axis.name for axis in self.axes)

    @cached_property
    def unshear_matrix(self) -> np.ndarray:
        """du/dt."""
        identity = np.eye(len(self.axes))
        return np.linalg.inv(identity + self.shear.slopes) if self.shear else identity

    def forward(self, points: Array) -> Array:
        centers, scales = zip(*((axis.center, axis.scale) for axis in self.axes), strict=True)
        apply = (ops.portable if needs_gradient(points) else ops).transform_points
        return apply(points, TransformParams(centers, scales, self.shear))

    def unshear_columns(self, columns: list[Array]) -> list[Array]:
        """From t to u, as one array an axis. They may broadcast."""
        if self.shear is None:
            return columns
        slopes = (self.unshear_matrix - np.eye(len(columns))).tolist()
        return Shear(tuple(map(tuple, slopes)), self.shear.origin).apply(columns)

    def unshear(self, points: Array) -> Array:
        return namespace(points).stack(self.unshear_columns(split_columns(points)), axis=1)

    def inverse(self, points: Array) -> Array:
        xp, columns = namespace(points), self.unshear_columns(split_columns(points))
        # Rounding must not take a point past an edge.
        pairs = zip(self.axes, columns, strict=True)
        return xp.stack([xp.clip(axis.inverse(u), axis.low, axis.high) for axis, u in pairs], axis=1)

    def log_jacobian(self, columns: list[Array]) -> Array:
        """log |dt/dx| at t, which is given as one array an axis. They may broadcast."""
        pairs = zip(self.axes, self.unshear_columns(columns), strict=True)
        return sum((axis.log_slope(u) for axis, u in pairs if axis.name), 0 * columns[0])

    def map_ends(self, ends: np.ndarray) -> np.ndarray:
        """One x for each axis, as u."""
        return np.array([axis.forward(end) for axis, end in zip(self.axes, ends, strict=True)])

    def map_domain(self, domain: Domain) -> Domain:
        """The boundaries and the edges, in t."""
        low = np.maximum(domain.support.low, [axis.low for axis in self.axes])
        high = np.minimum(domain.support.high, [axis.high for axis in self.axes])
        pairs = zip(domain.conditions, self.axes, strict=True)
        conditions = tuple(name or ("reflect" if axis.has_edge else None) for name, axis in pairs)
        return Domain(self.map_ends(low), self.map_ends(high), conditions)

    def map_data(self, data: Dataset) -> Dataset:
        """The points in t, with what is known of their extent and rounding."""
        if self.is_linear and self.shear is None:
            return data
        steps = []
        quantiles = data.subsample.quantiles(_CENTRAL_QUANTILES).T
        for axis, step, ends in zip(self.axes, data.subsample.rounding_step, quantiles, strict=True):
            steps.append(step * math.exp(axis.log_slope(axis.forward(np.clip(axis.center, *ends)))))
        mapped = data.transform(self.forward, data.dimensions, keeps_nan=True)
        # A transform makes rounded values uneven, and their spectrum then looks like that of repeats.
        mapped.subsample = replace(
            mapped.subsample, bin_step=np.array(steps), may_repeat=not data.subsample.is_rounded
        )
        if self.shear is None:
            mapped.span = self.map_ends(data.span[0]), self.map_ends(data.span[1])
        return mapped


def split_columns(points: Array) -> list[Array]:
    return [points[:, axis] for axis in range(points.shape[1])]
