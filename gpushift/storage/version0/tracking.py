"""The pickles of trackers."""

from collections.abc import Callable

from gpushift.storage.state import State
from gpushift.storage.version0.record import Record

CONVERTERS: dict[str, Callable[[Record], State]] = {
    "gpushift.tracking.windows.CamShiftResult": lambda old: dict(
        zip(("boxes", "oriented"), old.items, strict=True)
    ),
}
INNER_CLASSES: set[str] = set()
