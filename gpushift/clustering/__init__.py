"""Mean-shift clustering and its relatives."""

from importlib import import_module
from typing import Any

from gpushift.clustering.cluster import mean_shift
from gpushift.clustering.result import Clustering
from gpushift.clustering.variants.hierarchy import ModeTree, mode_tree
from gpushift.clustering.variants.regression import modal_regression
from gpushift.clustering.variants.ridge import ridges
from gpushift.clustering.variants.scale import robust_scale
from gpushift.clustering.variants.steps import mean_shift_steps

__all__ = [
    "AdaptiveMeanShift",
    "Clustering",
    "MeanShift",
    "ModeTree",
    "estimate_bandwidth",
    "mean_shift",
    "mean_shift_steps",
    "modal_regression",
    "mode_tree",
    "ridges",
    "robust_scale",
]


def __getattr__(name: str) -> Any:
    if name in ("AdaptiveMeanShift", "MeanShift", "estimate_bandwidth"):  # These import scikit-learn.
        return getattr(import_module(f"{__name__}.estimator"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
