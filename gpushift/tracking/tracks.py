"""What a tracker gives for one frame."""

from typing import Any, NamedTuple

from gpushift.backend.arrays import move_like, to_host, zeros
from gpushift.backend.libraries import Array
from gpushift.storage.state import State, reduce_to_state


class Tracks(NamedTuple):
    """Where the targets are in one frame, as arrays on the tracker's device with a row a target.

    Attributes
    ----------
    ids : array
        int64, rising. An id is never given twice.
    boxes : array
        (n, 4) float32 of x, y, width and height. A lost target keeps its last box.
    scores : array
        float32 from 0 to 1: how well each box matches its target.
    lost : array
        True while a target is not in sight.
    """

    ids: Array
    boxes: Array
    scores: Array
    lost: Array

    def to_host(self) -> "Tracks":
        """The same as NumPy arrays. On a GPU this waits for the device.

        Returns
        -------
        Tracks
        """
        return Tracks(*map(to_host, self))  # synchronize

    def _to_state(self) -> tuple[State, Array]:
        return self._asdict(), zeros((0,), None, self.boxes)

    @classmethod
    def _from_state(cls, state: State, like: Array) -> "Tracks":
        return cls(**{name: move_like(array, like) for name, array in state.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_state(self)
