import numpy as np

from gpushift.backend.jit import inline, jit, read_only
from gpushift.backend.threads import parallel

_NANOSECONDS_A_WINDOW = 3_000


def climb(weights: np.ndarray, windows: np.ndarray, most_steps: int, least_square: int) -> np.ndarray:
    weights, moved = read_only(weights), windows.copy()
    parallel(
        lambda first, stop: _climb(weights, moved[first:stop], most_steps, least_square),
        len(moved),
        len(moved) * _NANOSECONDS_A_WINDOW,
        pieces_per_worker=4,
    )
    return moved


def moments(weights: np.ndarray, windows: np.ndarray) -> np.ndarray:
    weights, sums = read_only(weights), np.empty((len(windows), 6))
    parallel(
        lambda first, stop: _moments(weights, windows[first:stop], sums[first:stop]),
        len(windows),
        len(windows) * _NANOSECONDS_A_WINDOW,
    )
    return sums


@inline
def _sums(weights: np.ndarray, window: np.ndarray) -> tuple[float, ...]:
    total = across = down = xx = xy = yy = 0.0
    for y in range(window[3]):
        row = weights[window[1] + y, window[0] : window[0] + window[2]]
        plain = linear = 0.0
        for i in range(len(row)):
            value, x = np.float64(row[i]), np.float64(np.int32(i))
            weight = value if (value > 0) & (value < np.inf) else 0.0
            plain, linear, xx = plain + weight, linear + weight * x, xx + weight * x * x
        total, across, down = total + plain, across + linear, down + plain * y
        xy, yy = xy + linear * y, yy + plain * y * y
    return total, across, down, xx, xy, yy


@jit(fastmath={"reassoc", "contract"})
def _climb(weights: np.ndarray, windows: np.ndarray, most_steps: int, least_square: int) -> None:
    for window in windows:
        for _ in range(most_steps):
            sums, square = _sums(weights, window), 0
            if not sums[0]:
                break
            for axis in range(2):
                place, side = window[axis], window[2 + axis]
                step = round(sums[1 + axis] / sums[0] - side / 2)
                window[axis] = min(max(place + step, 0), weights.shape[1 - axis] - side)
                square += (window[axis] - place) ** 2
            if square < least_square:
                break


@jit(fastmath={"reassoc", "contract"})
def _moments(weights: np.ndarray, windows: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(windows)):
        for column, value in enumerate(_sums(weights, windows[row])):
            out[row, column] = value
