"""The switching median on the CPU. Few pixels lack support, and only those are sorted."""

import numpy as np

from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.impulses.portable import BOTTOM, LEFT, MAX_LINE_SUPPORT, PADS_HIGH, RIGHT, TOP

_NANOSECONDS_PER_VALUE = 2


def switch_to_median(
    planes: np.ndarray, present: np.ndarray | None, bands: np.ndarray, min_support: int, passes: int
) -> np.ndarray:
    cleaned, width = np.empty(planes.shape, planes.dtype), planes.shape[-1]
    work = (
        np.float64 if planes.dtype == np.float64 else np.float32
    )  # One compilation for every narrower type.
    flags = as_read_only(np.ones((0, 0, 0), bool) if present is None else present)
    for plane, band, out in zip(planes, bands.astype(planes.dtype).astype(work), cleaned, strict=True):
        source, target = plane.astype(work, order="C"), np.empty(plane.shape, work)

        def filter_rows(start: int, stop: int) -> None:
            buffers = np.empty((9, width), work), np.empty(width, np.int32)
            _filter_rows(source, flags, band, min_support, *buffers, target, start, stop)  # noqa: B023

        for _ in range(passes):
            parallel(filter_rows, plane.size // width, _NANOSECONDS_PER_VALUE * plane.size)
            source, target = target, source
        out[...] = source
    return cleaned


@jit
def _filter_rows(
    plane: np.ndarray,
    present: np.ndarray,
    band: np.ndarray,
    min_support: int,
    nine: np.ndarray,
    support: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`present` is empty if every pixel is."""
    (_, height, width), threshold = plane.shape, band[2]
    for row in range(start, stop):
        z, y = row // height, row % height
        for k in range(9):
            pad, beside, shift = band[PADS_HIGH >> k & 1], y + k // 3 - 1, k % 3 - 1
            first, last = np.intp(shift < 0), (width - (shift > 0)) * (0 <= beside < height)
            nine[k, 0] = pad
            for x in range(first, last):
                nine[k, np.uintp(x)] = plane[z, np.uintp(beside), np.uintp(x + shift)]
            for x in range(last, width):
                nine[k, x] = pad
            for x in range(first, last if len(present) else 0):
                if not present[z, np.uintp(beside), np.uintp(x + shift)]:
                    nine[k, np.uintp(x)] = pad
        for x in range(width):
            support[x], out[z, y, x] = 0, plane[z, y, x]
        for k in range(9):
            for x in range(width):
                support[x] += np.int32(abs(plane[z, y, x] - nine[k, x]) <= threshold)
        for x in range(width):
            near = 0
            for k in range(9 * (support[x] < min_support <= MAX_LINE_SUPPORT)):
                v, u = y + k // 3 - 1, x + k % 3 - 1
                if 0 <= v < height and 0 <= u < width and (not len(present) or present[z, v, u]):
                    near |= (abs(plane[z, y, x] - nine[k, x]) <= threshold) << k
            is_on_line = (near & LEFT > 0) & (near & RIGHT > 0) | (near & TOP > 0) & (near & BOTTOM > 0)
            if support[x] < min_support and not is_on_line:
                for k in range(5):  # Five rounds of a selection sort leave the median in the middle.
                    for later in range(k + 1, 9):
                        a, b = nine[k, x], nine[later, x]
                        nine[k, x], nine[later, x] = smaller(a, b), larger(a, b)
                if abs(plane[z, y, x] - nine[4, x]) > threshold:
                    out[z, y, x] = nine[4, x]
