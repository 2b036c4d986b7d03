"""The public functions on labelled data: DataArrays, data frames and times. They send their calls here.

A handler strips the labels, makes the plain call, and labels what comes back.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from gpushift.labeled import tables
from gpushift.labeled.calls import Call, is_data_array
from gpushift.labeled.columns import Columns
from gpushift.storage.state import State


def run_labeled(public: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a call whose first argument, or whose object, has labels."""
    call = Call(public, args, kwargs)
    if is_data_array(call.data) or not isinstance(call.labeling, Columns | None):
        found = import_module("gpushift.labeled.images").run(call)  # It imports xarray.
        if found is not NotImplemented:
            return found
    return tables.run(call)


def restore_labels(result: Any, state: State) -> Any:
    """A stored result, with the labels that it had."""
    if state["kind"] == "columns":
        return tables.attach(result, Columns.from_state(state))
    images = import_module("gpushift.labeled.images")
    return images.attach(result, images.ImageLabels.from_state(state))
