"""One step of the tracker, for all targets at once.

config.py describes the method, and policy.py makes its decisions. The twins do the arithmetic on pixels.
"""

from gpushift.backend.dispatch import op
from gpushift.ops.track import patches, portable
from gpushift.ops.track.config import MODEL, MOTION, PIXEL_TYPES, TrackerParams, TrackerState, make_tables
from gpushift.ops.track.records import join_fields, record_length, split_fields

start = op(portable.start)
compare = op(portable.compare)
advance = op(portable.advance)

__all__ = [
    "MODEL",
    "MOTION",
    "PIXEL_TYPES",
    "TrackerParams",
    "TrackerState",
    "advance",
    "compare",
    "join_fields",
    "make_tables",
    "patches",
    "record_length",
    "split_fields",
    "start",
]
