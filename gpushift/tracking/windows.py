"""Mean shift and CamShift on a probability map, by OpenCV's rules."""

from typing import Any, NamedTuple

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
from gpushift.backend.libraries import Array
from gpushift.core.values import as_array, as_integer, as_number
from gpushift.ops import cam_shift as ops
from gpushift.storage.state import State, reduce_to_state
from gpushift.tracking.inputs import as_boxes

_READ_IN_PLACE = ("uint8", "uint16", "float32", "float64")


class CamShiftResult(NamedTuple):
    """For one box, a row each; for several, (n, 4) and (n, 5).

    Attributes
    ----------
    boxes
        x, y, width and height of the window to start the next frame from.
    oriented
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


def shift_boxes(probability: Array, boxes: Any, *, max_iter: int = 100, tolerance: float = 1.0) -> Array:
    """Move boxes uphill on a map by mean shift, as ``cv2.meanShift`` does.

    Parameters
    ----------
    probability
        A 2-D map of weights in any unit. NaN, infinite and negative values count as 0.
    boxes
        x, y, width and height, or (n, 4) of them. They are rounded to whole pixels and cut to the map.
    max_iter, tolerance
        A box stops after this many steps, or at a step of fewer pixels than `tolerance`.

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
    return _like_boxes(_climbed(_as_map(original), boxes, max_iter, tolerance), boxes, original)


def cam_shift(
    probability: Array, boxes: Any, *, max_iter: int = 100, tolerance: float = 1.0
) -> CamShiftResult:
    """`shift_boxes`, then fit each box's size and angle to the weights, as ``cv2.CamShift`` does.

    The parameters are those of `shift_boxes`. A box that covers no weight stays, and its oriented box has
    no size.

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
    windows, size = to_host(_climbed(weights, boxes, max_iter, tolerance)), _size(weights)  # synchronize
    areas = ops.widen(windows, size)
    sums = to_host(ops.moments(weights, move_like(areas, weights)))  # synchronize
    oriented = ops.refit(windows, areas, sums, size)
    return CamShiftResult(_like_boxes(windows, boxes, original), _like_boxes(oriented, boxes, original))


def _like_boxes(rows: Array, boxes: Array, like: Array) -> Array:
    return move_like(rows[0, :] if tuple(boxes.shape) == (4,) else rows, like)


def _size(weights: Array) -> tuple[int, int]:
    return weights.shape[1], weights.shape[0]


def _as_map(probability: Array) -> Array:
    weights = as_numpy_view(detach(probability))
    if weights.ndim != 2 or 0 in weights.shape:
        raise ValueError(f"probability must be a 2-D map, not an array of shape {tuple(weights.shape)}")
    return weights if dtype_name(weights) in _READ_IN_PLACE else cast(weights, working_float(weights))


def _climbed(weights: Array, boxes: Array, max_iter: int, tolerance: float) -> Array:
    most_steps = as_integer(max_iter, "max_iter", 1, 100_000)
    least_square = max(round(as_number(tolerance, "tolerance", 0, 1e9) ** 2), 1)
    windows = ops.cut(as_boxes(boxes, *weights.shape), _size(weights))
    return ops.climb(weights, move_like(windows, weights), most_steps, least_square)
