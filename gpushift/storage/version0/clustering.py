"""The pickles of clusterings, mode trees and estimators."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gpushift.storage.state import State
from gpushift.storage.version0.record import Record

# Its labels are a graph of Dask tasks, which may name any code.
LAZY_CLUSTERING = "gpushift.distributed.clustering.LazyClustering"


def _convert_clustering(old: Record) -> State:
    model, labeler = old.model, old.model.labeller
    points, weights, inv_sq_factors, _, _, products, _ = model.summary.items
    return {
        "labels": old.labels,
        "centers": old.centers,
        "sizes": old.sizes,
        "model": {
            "metric": model.space.metric,
            "dimensions": model.space.dimensions,
            "origin": model.space.origin,
            "unit": model.space.unit,
            "whitening": model.bandwidth if isinstance(model.bandwidth, np.ndarray) else None,
            "radius": model.radius,
            "bandwidth": model.bandwidth,
            "kernel": model.kernel,
            "modes": model.modes,
            "points": points,
            "weights": weights,
            "inv_sq_factors": inv_sq_factors,
            "float32_distances": products is not None and products.items[1].dtype != points.dtype,
            "anchors": None if labeler.anchors is model.summary else labeler.anchors.items[0],
            "anchor_labels": labeler.modes,
            "cell_keys": labeler.keys,
            "cell_side": labeler.side,
            "n_iter": model.steps,
            "unconverged": model.unsettled,
            "climb": None,  # New points took the label of the nearest anchor.
            "persistence": None,
        },
    }


def _convert_lazy_clustering(old: Record) -> State:
    warnings.warn(
        "this pickle holds Dask tasks in place of labels, and those are not run, so `labels` is None: "
        "`predict` gives them again from the same points",
        stacklevel=4,
    )
    return _convert_clustering(old) | {"labels": None}


def _convert_mode_tree(old: Record) -> State:
    names = "bandwidths", "centers", "sizes", "parents", "lifetimes", "stable_level"
    return {name: getattr(old, name) for name in names} | {"finest_labels": old._finest_labels}


def _convert_estimator(old: Record) -> State:
    parameters = "bandwidth", "seeds", "bin_seeding", "min_bin_freq", "cluster_all", "n_jobs", "max_iter"
    fitted = "cluster_centers_", "labels_", "n_iter_", "n_features_in_", "feature_names_in_"
    state: dict[str, Any] = {name: vars(old).get(name) for name in (*parameters, *fitted)}
    if isinstance(old.bandwidth, np.generic):
        state["bandwidth"] = np.asarray(old.bandwidth)
    if old.seeds is not None:
        state["seeds"] = np.asarray(old.seeds)
    if state["feature_names_in_"] is not None:
        state["feature_names_in_"] = old.feature_names_in_.tolist()
    requests = vars(old).get("_metadata_request")
    return state | {"sample_weight_request": requests and requests.fit._requests.get("sample_weight")}


CONVERTERS: dict[str, Callable[[Record], State]] = {
    "gpushift.clustering.result.Clustering": _convert_clustering,
    LAZY_CLUSTERING: _convert_lazy_clustering,
    "gpushift.clustering.hierarchy.ModeTree": _convert_mode_tree,
    "gpushift.clustering.estimator.MeanShift": _convert_estimator,
}
INNER_CLASSES = {
    "gpushift.clustering.fit.Model",
    "gpushift.clustering.labels.Labeller",
    "gpushift.clustering.soft.Walk",
    "gpushift.clustering.space.Space",
    "gpushift.density.bandwidth.Bandwidth",
    "gpushift.ops.cloud.portable.Cloud",
    "gpushift.ops.cloud.portable.Products",
    "gpushift.ops.cloud.portable.Tree",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
}
