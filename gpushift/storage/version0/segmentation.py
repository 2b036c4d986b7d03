"""The pickles of segmentations."""

from collections.abc import Callable

from gpushift.storage.state import State
from gpushift.storage.version0.record import Record


def _convert_segmentation(old: Record) -> State:
    _, spatial_axes, channel_axis = old._layout.items
    return {
        "labels": old.labels,
        "counts": old._counts,
        "parameters": old.parameters,
        "image": old._image,
        "dtype": old._image.dtype.name,
        "ndim": len(spatial_axes),
        "channel_axis": channel_axis,
        "hierarchies": [],
        "markers": None,
    }


CONVERTERS: dict[str, Callable[[Record], State]] = {
    "gpushift.segmentation.result.Segmentation": _convert_segmentation
}
INNER_CLASSES = {"gpushift.inputs.images.Layout"}
