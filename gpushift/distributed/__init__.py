"""The public functions on Dask arrays. They send their calls here, so nobody needs to import this."""

from importlib import import_module
from typing import Any

_HOMES = {
    "blur": "filters",
    "box_blur": "filters",
    "kde": "density",
    "mean_shift": "clustering",
    "mean_shift_filter": "filters",
    "predict_labels": "clustering",
    "predict_memberships": "clustering",
    "ranklets": "filters",
    "segment": "segmentation",
    "segment_objects": "segmentation",
    "select_bandwidth": "density",
}


def __getattr__(name: str) -> Any:
    # A worker that blurs should not load the other features.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
