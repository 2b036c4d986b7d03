"""The bands' quantization on the CPU."""

from functools import partial

import numpy as np

from gpushift.backend.arrays import working_float
from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.mean_shift_filter import MAX_INT16_VALUE
from gpushift.ops.quantize.portable import CHANNEL, RANGES, STEP

_BATCH = 4096  # Pixels, which stay in the L1 cache.


def quantize_bands(planes: np.ndarray, bands: np.ndarray) -> np.ndarray:
    quantized, dtype = np.empty((len(bands), *planes.shape[1:]), np.int16), working_float(planes)

    def quantize(plane: np.ndarray, band: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
        values = as_read_only(plane[start:stop].astype(dtype, copy=False))
        _quantize(values, band.astype(dtype), np.zeros(_BATCH, dtype), out[start:stop])

    for band, out in zip(bands, quantized, strict=True):
        task = partial(quantize, planes[int(band[CHANNEL])].reshape(-1), band, out.reshape(-1))
        parallel(task, out.size, out.size, pieces_per_worker=8)
    return quantized


@jit
def _quantize(values: np.ndarray, band: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(values), _BATCH):
        count, step = smaller(_BATCH, len(values) - start), band[STEP]
        for column in range(RANGES, len(band), 2):
            low, high = band[column], band[column + 1]
            for k in range(count):  # `larger` keeps its first argument unless the second is greater.
                lengths[k] += smaller(larger(low, values[np.uintp(start + k)]), high) - low
        for k in range(count):
            out[np.uintp(start + k)] = np.int32(
                np.rint(smaller(lengths[k] / step, np.float32(MAX_INT16_VALUE)))
            )
            lengths[k] = 0
