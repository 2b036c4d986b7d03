"""`kde` in a graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpushift import density
from gpushift.backend.arrays import widest_float, working_float
from gpushift.backend.operators import FunctionOperator
from gpushift.core.values import per_axis


def has_fixed_form(points: Any, bandwidth: Any = "auto", **_: Any) -> bool:
    return (isinstance(points, Tensor) or type(points) is np.ndarray) and not isinstance(bandwidth, str)


class TracedDensity:
    """Stands for a `Density`. Its grid, given a `shape`, and its values at points come from the operator.

    Anything else comes from an eager estimate, which is made when it is first needed.
    """

    def __init__(self, points: Any, bandwidth: Any, **options: Any) -> None:
        if not isinstance(points, Tensor):
            points = torch.as_tensor(
                points, device=bandwidth.device if isinstance(bandwidth, Tensor) else "cpu"
            )
        self._points, self._bandwidth = points.clone(), _copy(bandwidth)
        self._options = {name: _copy(value) for name, value in options.items()}
        self._grid: tuple[Tensor, ...] | None = None
        self._eager: density.Density | None = None
        self.ndim = 1 if points.ndim == 1 else points.shape[-1]

    @property
    def values(self) -> Tensor:
        return self._estimate().values if self._options.get("shape") is None else self._read_grid()[0]

    @property
    def axes(self) -> tuple[Tensor, ...]:
        return self._estimate().axes if self._options.get("shape") is None else self._read_grid()[1:]

    @property
    def _plain(self) -> density.Density:
        """What `save` stores."""
        return self._estimate()

    def __call__(self, points: Any) -> Tensor:
        return self._read("__call__", points)

    def log(self, points: Any) -> Tensor:
        return self._read("log", points)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_eager":
            raise AttributeError(name)
        return getattr(self._estimate(), name)

    def __repr__(self) -> str:
        return repr(self._estimate())

    def __reduce__(self) -> Any:
        return self._estimate().__reduce__()

    def _read_grid(self) -> tuple[Tensor, ...]:
        if self._grid is None:
            self._grid = self._read("values", None)
        return self._grid

    def _read(self, part: str, queries: Any) -> Any:
        if queries is not None and not isinstance(queries, Tensor):
            queries = torch.as_tensor(queries, dtype=torch.float64, device="cpu")
        return _OPERATOR.call(self._points, self._bandwidth, self._options, part, queries)

    @torch.compiler.disable(
        reason="without a shape, only a Density's values at given points have a fixed size"
    )
    def _estimate(self) -> density.Density:
        if self._eager is None:
            found = density.kde(self._points, self._bandwidth, **self._options)
            if isinstance(found, TracedDensity):
                raise RuntimeError(
                    "while torch traces or transforms it, a Density gives only its values at points, "
                    "and its `values` and `axes` if kde was given a shape"
                )
            self._eager = found
        return self._eager


def _copy(value: Any) -> Any:
    """As in eager mode, the caller may reuse the inputs."""
    return value.clone() if isinstance(value, Tensor) else value


def kde(points: Tensor, bandwidth: Any, options: dict[str, Any], part: str, queries: Tensor | None) -> Any:
    found = density.kde(points, bandwidth, **options)
    return (found.values, *found.axes) if queries is None else getattr(found, part)(queries)


def _allocate(points: Tensor, options: dict[str, Any], queries: Tensor | None, **_: Any) -> Any:
    ndim, dtype = 1 if points.ndim == 1 else points.shape[-1], working_float(points)
    if queries is not None:
        has_last_axis = ndim > 1 or (queries.ndim > 1 and queries.shape[-1] == 1)
        return points.new_empty(queries.shape[:-1] if has_last_axis else queries.shape, dtype=dtype)
    shape = [int(length) for length in per_axis(options["shape"], "shape", int(ndim))]
    return points.new_empty(shape, dtype=dtype), *(
        points.new_empty(n, dtype=widest_float(points)) for n in shape
    )


_OPERATOR = FunctionOperator(kde, _allocate, has_gradient=True)
