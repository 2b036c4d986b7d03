"""Mean shift and CamShift on a probability map, by OpenCV's rules."""

from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    detach,
    dtype_name,
    move_like,
    to_host,
    working_float,
    zeros,
)
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.values import as_array, as_integer, as_number
from gpushift.ops import cam_shift as ops
from gpushift.storage.state import State, reduce_to_state
from gpushift.tracking.inputs import as_boxes

_MAX_ITER = 100_000  # Bounds the time of a window that swings between two places.
_MAX_TOLERANCE = 1e9  # Its square fits int64.
_READ_IN_PLACE = ("uint8", "uint16", "float32", "float64")


class CamShiftResult(NamedTuple):
    """For one box, a row each; for several, (n, 4) and (n, 5).

    Attributes
    ----------
    boxes : array
        x, y, width and height of the window to start the next frame from.
    oriented : array
        Centre x and y, the short side, the long side, and the long side's angle in degrees, clockwise
        from upright, from 0 to 180. That is the order and meaning of OpenCV's ``RotatedRect``.
    """

    boxes: Array
    oriented: Array

    def _to_state(self) -> tuple[State, Array]:
        return self._asdict(), zeros((0,), None, self.boxes)

    @classmethod
    def _from_state(cls, state: State, like: Array) -> "CamShiftResult":
        return cls(**{name: move_like(array, like) for name, array in state.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_state(self)


@entry_point
def shift_boxes(
    probability: Array, boxes: ArrayLike, *, max_iter: int = 100, tolerance: float = 1.0
) -> Array:
    """Move boxes uphill on a map by mean shift, as ``cv2.meanShift`` does.

    Parameters
    ----------
    probability : array
        A 2-D map of weights in any unit. NaN, infinite and negative values count as 0.
    boxes : array_like
        x, y, width and height, or (n, 4) of them. They are rounded to whole pixels and cut to the map.
    max_iter : int
        A box stops after this many steps.
    tolerance : float
        A box stops at a step of fewer pixels than this.

    Returns
    -------
    array
        The moved boxes, as int64 in the shape of `boxes`. One that covers no weight stays.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> weights = np.zeros((50, 80))
    >>> weights[20:31, 40:51] = 1
    >>> gs.shift_boxes(weights, [32, 14, 12, 12])
    array([38, 18, 12, 12])
    """
    original, boxes = as_array(probability, "probability"), as_array(boxes, "boxes")
    return _shape_like_boxes(_shift_windows(_as_map(original), boxes, max_iter, tolerance), boxes, original)


@entry_point
def cam_shift(
    probability: Array, boxes: ArrayLike, *, max_iter: int = 100, tolerance: float = 1.0
) -> CamShiftResult:
    """`shift_boxes`, then fit each box's size and angle to the weights, as ``cv2.CamShift`` does.

    Parameters
    ----------
    probability : array
        A 2-D map of weights, as for `shift_boxes`.
    boxes : array_like
        x, y, width and height, or (n, 4) of them.
    max_iter : int
        A box stops after this many steps.
    tolerance : float
        A box stops at a step of fewer pixels than this.

    Returns
    -------
    CamShiftResult
        A box that covers no weight stays, and its oriented box has no size.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> weights = np.zeros((50, 80))
    >>> weights[20:29, 30:59] = 1
    >>> gs.cam_shift(weights, [32, 14, 20, 20]).oriented.round()
    array([44., 24., 10., 33., 90.], dtype=float32)
    """
    original, boxes = as_array(probability, "probability"), as_array(boxes, "boxes")
    weights = _as_map(original)
    windows, size = (
        to_host(_shift_windows(weights, boxes, max_iter, tolerance)),
        _get_size(weights),
    )  # synchronize
    areas = ops.pad_windows(windows, size)
    sums = to_host(ops.sum_moments(weights, move_like(areas, weights)))  # synchronize
    oriented = ops.fit_windows(windows, areas, sums, size)
    return CamShiftResult(
        _shape_like_boxes(windows, boxes, original), _shape_like_boxes(oriented, boxes, original)
    )


def _shape_like_boxes(rows: Array, boxes: Array, like: Array) -> Array:
    return move_like(rows[0, :] if tuple(boxes.shape) == (4,) else rows, like)


def _get_size(weights: Array) -> tuple[int, int]:
    return weights.shape[1], weights.shape[0]


def _as_map(probability: Array) -> Array:
    weights = as_numpy_view(detach(probability))
    if weights.ndim != 2 or 0 in weights.shape:
        raise ValueError(f"probability must be a 2-D map, not an array of shape {tuple(weights.shape)}")
    return weights if dtype_name(weights) in _READ_IN_PLACE else cast(weights, working_float(weights))


def _shift_windows(weights: Array, boxes: Array, max_iter: int, tolerance: float) -> Array:
    max_iter = as_integer(max_iter, "max_iter", 1, _MAX_ITER)
    min_sq_step = max(round(as_number(tolerance, "tolerance", 0, _MAX_TOLERANCE) ** 2), 1)
    windows = ops.clip_windows(as_boxes(boxes, *weights.shape), _get_size(weights))
    return ops.shift_windows(weights, move_like(windows, weights), max_iter, min_sq_step)
