"""What a tracker gives for one frame."""

from functools import cached_property
from typing import Any, NamedTuple

from gpushift.backend.arrays import move_like, namespace, to_host, zeros
from gpushift.backend.libraries import Array
from gpushift.storage.state import State, reduce_to_state


class _Columns(NamedTuple):
    ids: Array
    boxes: Array
    scores: Array
    lost: Array


class Tracks(_Columns):
    """Where the targets are in one frame, as arrays on the tracker's device with a row a target.

    It unpacks as ``ids, boxes, scores, lost``.

    Attributes
    ----------
    ids : array
        int64, rising. An id is never given twice.
    boxes : array
        (n, 4) float32 of x, y, width and height. A lost target keeps its last box.
    scores : array
        float32 from 0 to 1: how sure the tracker is that each box is on its target.
    lost : array
        True while a target is not in sight. For `Tracker`, that is a score below 0.5.
    detections : array
        int64: the row of this frame's detections that each target took, or -1.
    """

    @cached_property
    def detections(self) -> Array:
        return namespace(self.ids).full_like(self.ids, -1)  # Made on demand, as it costs a GPU a launch.

    def to_host(self) -> "Tracks":
        """The same as NumPy arrays. On a GPU this waits for the device.

        Returns
        -------
        Tracks
        """
        return make_tracks(
            **{name: to_host(array) for name, array in self._get_arrays().items()}
        )  # synchronize

    def _get_arrays(self) -> dict[str, Array]:
        return self._asdict() | vars(self)

    def _to_state(self) -> tuple[State, Array]:
        return self._get_arrays(), zeros((0,), None, self.boxes)

    @classmethod
    def _from_state(cls, state: State, like: Array) -> "Tracks":
        return make_tracks(**{name: move_like(array, like) for name, array in state.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_state(self)


def make_tracks(ids: Array, boxes: Array, scores: Array, lost: Array, detections: Array = None) -> Tracks:
    tracks = Tracks(ids, boxes, scores, lost)
    if detections is not None:
        tracks.detections = detections
    return tracks
