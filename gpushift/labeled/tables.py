"""Calls on points that have named columns or are times, and on the results of those."""

from typing import Any

import numpy as np

from gpushift.backend.libraries import Array
from gpushift.core.values import as_array_like, is_sequence
from gpushift.labeled import export
from gpushift.labeled.calls import Call, is_a, is_data_array, with_labeling
from gpushift.labeled.columns import Columns, is_frame
from gpushift.labeled.missing import find_valid
from gpushift.labeled.times import DATE

_BY_COLUMN = ("bandwidth", "bounds", "shape", "boundary", "transform")


def run(call: Call) -> Any:
    columns = call.labeling if isinstance(call.labeling, Columns) else None
    changes: dict[str, Any] = {}
    if call.first == "points" and len(getattr(call.data, "shape", ())) <= 2:
        columns, changes = _read_points(call, columns)
    if columns is None:
        return call.run(**changes)
    changes |= {
        name: columns.convert_option(call.arguments[name], name)
        for name in _BY_COLUMN
        if name in call.arguments
    }
    if call.name == "marginal":
        return _take_marginal(call, columns)
    if call.name == "merge" and (other := getattr(call.data, "_labeling", None)) not in (None, columns):
        raise ValueError(f"the accumulators have different columns: {columns.names} and {other.names}")
    if call.name == "plot":
        return _plot(call, columns, changes)
    if call.name in ("to_xarray", "to_frame"):
        return getattr(export, call.name)(call.owner)
    found = call.run(**changes)
    if call.name == "add":
        call.owner._labeling = columns
    if call.name in ("modes", "sample"):
        return columns.restore_points(found)
    return found if found is call.owner else attach(found, columns)


def attach(result: Any, columns: Columns) -> Any:
    if is_a(result, "DensityAccumulator"):  # It changes in place, so it can have no twin.
        result._labeling = columns
    if not (is_a(result, "Density") or is_a(result, "Clustering")):
        return result
    attributes: dict[str, Any] = {"columns": columns.names}
    if columns.has_times and is_a(result, "Density"):
        attributes["axes"] = tuple(columns.restore_axis(*pair) for pair in enumerate(result.axes))
    elif columns.has_times:
        attributes["centers"] = columns.restore_points(result.centers)
    return with_labeling(result, columns, **attributes)


def _read_points(call: Call, columns: Columns | None) -> tuple[Columns | None, dict[str, Any]]:
    """The columns that the result has, and the arguments as plain arrays."""
    table, changes, is_fitting = call.data, {}, call.owner is None or call.name == "add"
    weights = call.arguments.get("weights")
    if isinstance(weights, str) and is_frame(table):
        if weights not in table.columns:
            raise ValueError(f"there is no column {weights!r} among {list(table.columns)}")
        table, weights = table[[name for name in table.columns if name != weights]], table[weights]
    if weights is not None:
        changes["weights"] = weights.data if is_data_array(weights) else weights
    if columns is None and not is_fitting:
        return None, changes
    columns = columns or Columns.describe(table)
    points = columns.to_array(table)
    if is_data_array(table) and (is_fitting or call.name in ("predict", "memberships")):
        changes |= _leave_out_missing(call, points, changes.get("weights"), find_valid(points, table.attrs))
    if not isinstance(seeds := call.arguments.get("seeds"), str | None):
        changes["seeds"] = columns.to_array(seeds)
    return columns, {"points": points} | changes


def _leave_out_missing(call: Call, points: Array, weights: Any, valid: Array | None) -> dict[str, Any]:
    """As a masked array, which CuPy lacks."""
    if valid is None:
        return {}
    if hasattr(points, "dask"):
        return {
            "points": points.map_blocks(np.ma.masked_array, ~valid, meta=np.ma.masked_array(points._meta))
        }
    if isinstance(points, np.ndarray):
        return {"points": np.ma.masked_array(points, ~valid)}
    rows = valid.reshape(len(valid), -1).all(axis=1)
    if call.name in ("mean_shift", "predict", "memberships"):  # Their results keep every row.
        mask = call.arguments.get("mask")
        return {"mask": rows if mask is None else rows & as_array_like(mask, "mask", rows)}
    kept = {} if weights is None else {"weights": as_array_like(weights, "weights", rows)[rows]}
    return {"points": points[rows]} | kept  # synchronize


def _take_marginal(call: Call, columns: Columns) -> Any:
    keys = call.data if is_sequence(call.data) else [call.data]
    axes = [columns.find(key) if isinstance(key, str) else key for key in keys]
    return attach(call.run(axes=axes), columns.select([*map(int, axes)]))


def _plot(call: Call, columns: Columns, changes: dict[str, Any]) -> Any:
    from gpushift.plotting.times import show_times

    names = columns.titles if call.arguments.get("labels") is None else call.arguments["labels"]
    if is_a(call.owner, "Density"):
        found = call.run(labels=names if columns.names or columns.has_times else call.arguments.get("labels"))
    else:
        found = call.run(**changes)
        if len(names) <= 2 and (columns.names or columns.has_times):  # More are projected.
            for setter, name in zip((found.set_xlabel, found.set_ylabel), names, strict=False):
                setter(name, parse_math=False)
    times = {str(name): column for name, column in zip(names, columns.each, strict=True) if column.kind}
    for ax in np.ravel(found):
        for axis in (ax.xaxis, ax.yaxis):
            if column := times.get(axis.get_label_text()):
                show_times(axis, is_date=column.kind == DATE, zone=column.zone)
    return found
