"""One loop each, for a mask that is whole or repeats along the leading axes."""

from typing import Any

import numpy as np

from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel
from gpushift.ops.masking.portable import TIE_STEPS, float_limits


def counted(image: np.ndarray, valid: np.ndarray, work: str) -> np.ndarray:
    if not _suits(image, valid):
        return NotImplemented
    out = np.empty(image.shape, work)
    rows = _rows(image, valid), _rows(valid, valid)[0], out.reshape(-1, valid.size)
    parallel(lambda start, stop: _counted(*rows, start, stop), valid.size, 0.3 * out.size)
    return out


def quotient(sums: np.ndarray, weights: np.ndarray, image: np.ndarray) -> np.ndarray:
    if not _suits(image, weights):
        return NotImplemented
    out, whole = np.empty(image.shape, image.dtype), image.dtype.kind != "f"
    limits = float_limits(image.dtype, sums.dtype) if whole else (0.0, 0.0)
    rows = (
        _rows(sums, weights),
        _rows(weights, weights)[0],
        _rows(image, weights),
        out.reshape(-1, weights.size),
    )
    parallel(lambda start, stop: _quotient(*rows, whole, *limits, start, stop), weights.size, out.size)
    return out


def _suits(image: np.ndarray, mask: np.ndarray) -> bool:
    leading = next((axis for axis, length in enumerate(mask.shape) if length > 1), 0)
    return mask.shape[leading:] == image.shape[leading:] and image.dtype not in (np.float16, np.bool_)


def _rows(array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return as_read_only(array).reshape(-1, mask.size)


@jit
def _counted(image: Any, valid: Any, out: Any, start: int, stop: int) -> None:
    for row in range(len(out)):
        for at in range(np.uint64(start), np.uint64(stop)):
            value = out.dtype.type(image[row, at])
            out[row, at] = value if valid[at] else out.dtype.type(0)


@jit
def _quotient(
    sums: Any, weights: Any, image: Any, out: Any, whole: bool, low: float, high: float, start: int, stop: int
) -> None:
    for row in range(len(out)):
        for at in range(np.uint64(start), np.uint64(stop)):
            mean, own = sums[row, at] / weights[at], sums.dtype.type(image[row, at])
            value = mean if weights[at] > 0 else own
            if whole:
                out[row, at] = min(max(np.rint(np.rint(value * TIE_STEPS) * (1 / TIE_STEPS)), low), high)
            else:
                out[row, at] = value
