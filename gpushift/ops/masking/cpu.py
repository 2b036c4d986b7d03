"""One loop each, for a mask that has the image's shape or is broadcast only along its leading axes."""

from typing import Any

import numpy as np

from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel
from gpushift.ops.masking.portable import TIE_STEPS, find_float_limits

_ZEROING_NANOSECONDS, _DIVIDING_NANOSECONDS = 0.3, 1.0  # For a value. They decide how many threads to use.


def zero_masked(image: np.ndarray, valid: np.ndarray, work: str) -> np.ndarray:
    if not _is_supported(image, valid):
        return NotImplemented
    out = np.empty(image.shape, work)
    rows = _as_rows(image, valid), _as_rows(valid, valid)[0], out.reshape(-1, valid.size)
    parallel(
        lambda start, stop: _zero_masked(*rows, start, stop), valid.size, _ZEROING_NANOSECONDS * out.size
    )
    return out


def divide_by_weights(sums: np.ndarray, weights: np.ndarray, image: np.ndarray) -> np.ndarray:
    if not _is_supported(image, weights):
        return NotImplemented
    out, rounds = np.empty(image.shape, image.dtype), image.dtype.kind != "f"
    limits = find_float_limits(image.dtype, sums.dtype) if rounds else (0.0, 0.0)
    rows = (
        _as_rows(sums, weights),
        _as_rows(weights, weights)[0],
        _as_rows(image, weights),
        out.reshape(-1, weights.size),
    )
    parallel(
        lambda start, stop: _divide_by_weights(*rows, rounds, *limits, start, stop),
        weights.size,
        _DIVIDING_NANOSECONDS * out.size,
    )
    return out


def _is_supported(image: np.ndarray, mask: np.ndarray) -> bool:
    leading = next((axis for axis, length in enumerate(mask.shape) if length > 1), 0)
    return mask.shape[leading:] == image.shape[leading:] and image.dtype not in (np.float16, np.bool_)


def _as_rows(array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return as_read_only(array).reshape(-1, mask.size)


@jit
def _zero_masked(image: Any, valid: Any, out: Any, start: int, stop: int) -> None:
    for row in range(len(out)):
        for index in range(np.uint64(start), np.uint64(stop)):
            value = out.dtype.type(image[row, index])
            out[row, index] = value if valid[index] else out.dtype.type(0)


@jit
def _divide_by_weights(
    sums: Any,
    weights: Any,
    image: Any,
    out: Any,
    rounds: bool,
    low: float,
    high: float,
    start: int,
    stop: int,
) -> None:
    for row in range(len(out)):
        for index in range(np.uint64(start), np.uint64(stop)):
            mean, original = sums[row, index] / weights[index], sums.dtype.type(image[row, index])
            value = mean if weights[index] > 0 else original
            if rounds:
                out[row, index] = min(max(np.rint(np.rint(value * TIE_STEPS) * (1 / TIE_STEPS)), low), high)
            else:
                out[row, index] = value
