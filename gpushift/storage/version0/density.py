"""The pickles of densities and accumulators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpushift.storage.state import State
from gpushift.storage.version0.record import Opaque, Record


def _convert_precision(like: np.ndarray | None) -> str:
    is_wide = like is None or like.dtype.name in ("float64", "int32", "uint32", "int64", "uint64")
    return "float64" if is_wide else "float32"


def _convert_grid(grid: Record) -> State:
    return {"low": grid.low, "high": grid.high, "shape": grid.shape}


def _convert_bins(old: Record, survey: Record, rows: np.ndarray, unit: float) -> State:
    """Of an accumulator or a summary, whose survey has these rows and its weights in this unit."""
    origin, step, _ = old._lattice.items
    return {
        "counts": old._counts,
        "origin": origin,
        "step": step,
        "outliers": old._strays,
        "n_rows": old.count,
        "total_weight": survey.total * unit,
        "weight_norm": survey.norm * unit,
        "subsample_rows": rows,
        "subsample_weights": survey.weights * unit,
    }


def _convert_accumulator(old: Record) -> State:
    return {
        "grid": _convert_grid(old._grid),
        "boundary": old._domain.boundaries,
        "count": old.count,
        "precision": _convert_precision(old._like),
        "bins": old._survey and _convert_bins(old, old._survey, old._survey.rows, 1.0),
    }


def _convert_source(source: Record) -> State:
    is_binned = "_counts" in vars(source)
    axes = list(range(source._counts.ndim if is_binned else source.points.shape[1]))
    # Each is `partial(_columns, axes=...)` of a marginal, or `domain.folded`, which loading does anyway.
    for move in vars(source).get("_moves", ()):
        if move.state is not None:
            _, _, keywords, _ = move.state
            axes = [axes[axis] for axis in keywords["axes"]]
    if not is_binned:
        return {"points": source.points[:, axes], "weights": source.weights, "pooled_size": None}
    rows = np.zeros((len(source.survey.rows), source._counts.ndim))  # A marginal kept only its own columns.
    rows[:, axes] = source.survey.rows
    return {"bins": _convert_bins(source, source.survey, rows, source._unit), "axes": axes}


def _convert_kernel(kernel: Any) -> State:
    if not isinstance(kernel, Opaque):  # as_kernel(name)
        return {"kernel": kernel.items[0], "dropped_axes": 0}
    method, dropped_axes = kernel.items  # getattr(as_kernel(name), "marginal")(dropped_axes)
    return _convert_kernel(method.items[0]) | {"dropped_axes": dropped_axes}


def _convert_density(old: Record) -> State:
    mixture, domain = old._mixture, old._mixture.domain
    return {
        "mixture": {
            **_convert_source(mixture.source),
            **_convert_kernel(mixture.kernel),
            "domain": {"low": domain.low, "high": domain.high, "boundary": domain.boundaries},
            "metric": "euclidean",
            "bandwidth": mixture.bandwidth.value,
            "bandwidth_root": mixture.bandwidth.root,
            "factors": mixture.factors,
        },
        "grid": _convert_grid(old._grid),
        "method": old.method,
        **dict.fromkeys(("transform", "nodes", "bounds")),
        "is_selected": False,
        "values": vars(old._surface).get("values"),
        "precision": _convert_precision(old._like),
        "is_flat": old._flat,
    }


CONVERTERS: dict[str, Callable[[Record], State]] = {
    "gpushift.density.result.Density": _convert_density,
    "gpushift.density.streams.DensityAccumulator": _convert_accumulator,
}
INNER_CLASSES = {
    "gpushift.density.bandwidth.Bandwidth",
    "gpushift.density.domain.Domain",
    "gpushift.density.grid.Grid",
    "gpushift.density.kernels.as_kernel",
    "gpushift.density.mixture.Mixture",
    "gpushift.density.source.Source",
    "gpushift.density.source._columns",
    "gpushift.density.summary.Summary",
    "gpushift.density.surface.Surface",
    "gpushift.density.survey.Survey",
    "gpushift.ops.binning.portable.Lattice",
}
