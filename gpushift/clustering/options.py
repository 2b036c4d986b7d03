"""The options of `mean_shift`, checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpushift.clustering.metrics import CURVATURES
from gpushift.core.kernels import SHIFT_KERNELS, RadialKernel, as_kernel
from gpushift.core.saddle_test import SIGNIFICANCE, as_significance
from gpushift.core.values import as_choice, as_integer, as_positive
from gpushift.ops.mean_shift import ShiftParams

# A seed may cross a plateau for several bandwidths, in steps just above the tolerance.
MAX_ITER = 10_000


@dataclass(frozen=True)
class MeanShiftOptions:
    kernel: RadialKernel
    metric: str
    adaptive: str | None  # "neighbors" or "pilot"
    blurring: str | None  # "exact", "grid" or "evolving"
    seeds: Any  # "auto", "all" or points
    labels: str
    min_size: int
    max_iter: int
    tol: float
    n_clusters: int | None
    significance: float

    @classmethod
    def from_arguments(
        cls,
        kernel: Any = "epanechnikov",
        metric: Any = "euclidean",
        adaptive: Any = False,
        blurring: Any = False,
        seeds: Any = "auto",
        labels: Any = "basin",
        min_size: Any = 1,
        max_iter: Any = MAX_ITER,
        tol: Any = 1e-3,
        n_clusters: Any = None,
        significance: Any = SIGNIFICANCE,
    ) -> "MeanShiftOptions":
        seeds = "auto" if seeds is None else seeds
        options = cls(
            as_kernel(kernel, SHIFT_KERNELS),
            as_choice(metric, "metric", CURVATURES),
            _as_variant(adaptive, "adaptive", ("neighbors", "pilot")),
            _as_variant(blurring, "blurring", ("exact", "grid", "evolving")),
            as_choice(seeds, "seeds", ("auto", "all")) if isinstance(seeds, str) else seeds,
            as_choice(labels, "labels", ("basin", "nearest")),
            as_integer(min_size, "min_size"),
            as_integer(max_iter, "max_iter", 1, 10**9),
            as_positive(tol, "tol", 1),
            None if n_clusters is None else as_integer(n_clusters, "n_clusters", 1),
            as_significance(significance),
        )
        if options.blurring and (options.adaptive or not isinstance(seeds, str)):
            raise ValueError("blurring moves the points themselves, so it takes neither seeds nor adaptive")
        if metric != "euclidean" and (options.blurring == "grid" or options.adaptive == "pilot"):
            raise ValueError(f"blurring='grid' and adaptive='pilot' need the euclidean metric, not {metric}")
        return options

    @property
    def uses_every_point(self) -> bool:
        return isinstance(self.seeds, str) and self.seeds == "all"

    @property
    def needs_bandwidth(self) -> bool:
        return bool(self.blurring) or self.adaptive == "pilot" or not isinstance(self.seeds, str)

    def shift_params(self, radius: float) -> ShiftParams:
        return ShiftParams(self.kernel, radius, self.tol, self.max_iter)


def _as_variant(value: Any, name: str, kinds: tuple[str, ...]) -> str | None:
    """True stands for the first kind."""
    if isinstance(value, bool | np.bool_):
        return kinds[0] if value else None
    if not isinstance(value, str) or value not in kinds:
        listed = ", ".join(map(repr, kinds[:-1]))
        raise ValueError(f"{name} must be True, False, {listed} or {kinds[-1]!r}, not {value!r}")
    return value


def is_auto(bandwidth: Any) -> bool:
    if isinstance(bandwidth, str) and bandwidth != "auto":
        raise ValueError(
            f"bandwidth must be 'auto', a number, one number an axis or a matrix, not {bandwidth!r}: "
            "for a named rule, pass the result of select_bandwidth"
        )
    return bandwidth is None or isinstance(bandwidth, str)
