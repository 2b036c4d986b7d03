"""The one reading of a bandwidth: a number, one number an axis, or a matrix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    cast,
    matmul,
    move_like,
    namespace,
    needs_gradient,
    supports_autograd,
    to_host,
    widest_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.core.values import as_array

# A number, one number an axis, or a matrix.
BandwidthLike = float | Sequence[float] | Sequence[Sequence[float]] | Array

# For a matrix, scaled to correlations so that the axes' units do not matter.
_MAX_ASYMMETRY, _MIN_EIGENVALUE = 1e-4, 1e-14


@dataclass(frozen=True)
class Bandwidth:
    """The kernel is K(root⁻¹ (x − X)), where root rootᵀ is the matrix H."""

    value: float | np.ndarray  # As given: a number, (d,) or (d, d), on the host.
    root: Array  # (d,) if H is diagonal, else lower triangular. Host float64, or a tensor with a gradient.

    @property
    def is_diagonal(self) -> bool:
        return self.root.ndim == 1

    @property
    def matrix(self) -> np.ndarray:
        root = to_host(self.root)
        return np.diag(root**2) if self.is_diagonal else root @ root.T

    @property
    def scales(self) -> np.ndarray:
        """How far along each axis the unit ball reaches."""
        root = to_host(self.root)
        return root if self.is_diagonal else np.linalg.norm(root, axis=1)

    @property
    def widths(self) -> np.ndarray:
        """How far the unit ball reaches on a line through its center along each axis."""
        root = to_host(self.root)
        return root if self.is_diagonal else 1 / np.linalg.norm(np.linalg.inv(root), axis=0)

    @property
    def log_volume(self) -> Array:
        """log det(root), the logarithm of hᵈ."""
        xp = namespace(self.root)
        return xp.sum(xp.log(self.root if self.is_diagonal else xp.linalg.diagonal(self.root)))

    def scale(self, factor: float) -> "Bandwidth":
        """The same shape, `factor` times as wide."""
        return Bandwidth(self.value * factor ** max(np.ndim(self.value), 1), self.root * factor)

    def subtract_variances(self, variances: np.ndarray) -> "Bandwidth":
        """H − diag(variances)."""
        xp, less = namespace(self.root), _cast_like(variances, self.root)
        if self.is_diagonal:
            return _from_root(xp.sqrt(self.root**2 - less))
        return _from_root(
            xp.linalg.cholesky(self.root @ self.root.T - _cast_like(np.diag(variances), self.root))
        )

    def marginal(self, axes: list[int]) -> "Bandwidth":
        """The bandwidth of the marginal over these axes."""
        rows = self.root[axes]
        if np.ndim(self.value) == 0:
            return Bandwidth(self.value, rows)
        return _from_root(rows if self.is_diagonal else namespace(rows).linalg.cholesky(rows @ rows.T))

    def whiten(self, offsets: Array) -> Array:
        """Offsets of shape (..., d) in units where the bandwidth is 1. Center points first."""
        if self.is_diagonal:
            return offsets / _cast_like(self.root, offsets)
        return matmul(offsets, _cast_like(namespace(self.root).linalg.inv(self.root).T, offsets))

    def unwhiten(self, offsets: Array) -> Array:
        root = _cast_like(self.root, offsets)
        return offsets * root if self.is_diagonal else matmul(offsets, root.T)


def _from_root(root: Array) -> Bandwidth:
    host = to_host(root)
    return Bandwidth(host if host.ndim == 1 else host @ host.T, root)


def _cast_like(array: Array, like: Array) -> Array:
    return cast(move_like(array, like), like.dtype)


def as_bandwidth(value: Any, dimensions: int) -> Bandwidth:
    """Check a bandwidth for points of this many dimensions. A tensor keeps its gradient."""
    if isinstance(value, list | tuple) and value and all(map(supports_autograd, value)):
        value = namespace(value[0]).stack(list(value))
    given = as_array(value, "bandwidth")
    host = to_host(given).astype(np.float64)  # synchronize
    if host.shape not in ((), (1,), (dimensions,), (dimensions, dimensions)):
        raise ValueError(
            f"bandwidth must be a number, one for each of the {dimensions} axes, or a "
            f"{dimensions} × {dimensions} matrix, not shape {host.shape}"
        )
    if not all(map(math.isfinite, host.flat)) or min(np.diag(host) if host.ndim == 2 else host.flat) <= 0:
        raise ValueError(f"bandwidth must be finite and above 0, not {host.tolist()}")
    tracked = needs_gradient(given)
    xp, source = (namespace(given), cast(given, widest_float(given))) if tracked else (np, host)
    if host.ndim < 2:
        return Bandwidth(
            host if host.ndim else float(host), source + zeros((dimensions,), source.dtype, source)
        )
    scales = np.sqrt(np.diag(host))
    correlation = host / scales / scales[:, None]
    if (
        abs(correlation - correlation.T).max() > _MAX_ASYMMETRY
        or np.linalg.eigvalsh(correlation)[0] < _MIN_EIGENVALUE
    ):
        raise ValueError(f"a bandwidth matrix must be symmetric and positive definite, not {host.tolist()}")
    if not tracked and np.count_nonzero(host) == dimensions:
        return Bandwidth(host, scales)
    return Bandwidth(host, xp.linalg.cholesky((source + source.T) / 2))
