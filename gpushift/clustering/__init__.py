"""Mean-shift clustering and its relatives."""

from importlib import import_module
from typing import Any

from gpushift.clustering.cluster import mean_shift
from gpushift.clustering.result import Clustering

__all__ = ["Clustering", "MeanShift", "estimate_bandwidth", "mean_shift"]


def __getattr__(name: str) -> Any:
    if name in ("MeanShift", "estimate_bandwidth"):  # These import scikit-learn.
        return getattr(import_module(f"{__name__}.estimator"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
