"""The pickles of density."""

from collections.abc import Callable

from gpushift.storage.state import State
from gpushift.storage.version0.record import Record

CONVERTERS: dict[str, Callable[[Record], State]] = {}
INNER_CLASSES: set[str] = set()
