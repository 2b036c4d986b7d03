"""Kernel density estimation."""

from importlib import import_module
from typing import Any

from gpushift.density.accumulator import DensityAccumulator
from gpushift.density.batch import DensityBatch, kde_batch
from gpushift.density.estimate import kde
from gpushift.density.result import Density
from gpushift.density.selectors.select import select_bandwidth

__all__ = [
    "Density",
    "DensityAccumulator",
    "DensityBatch",
    "KernelDensity",
    "gaussian_kde",
    "kde",
    "kde_batch",
    "select_bandwidth",
]

_STAND_INS = {"KernelDensity": "estimator", "gaussian_kde": "scipy_kde"}  # Their peers are slow to import.


def __getattr__(name: str) -> Any:
    if name in _STAND_INS:
        return getattr(import_module(f"{__name__}.{_STAND_INS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
