"""The threads share the images, as one image is often too small to split."""

from collections.abc import Sequence

import numpy as np

from gpushift.backend.settings import config, worker_limit
from gpushift.backend.threads import parallel
from gpushift.ops.box import Arithmetic, Box, box_lines

_NANOSECONDS_PER_VALUE = 1.0  # It only decides how many threads to use.
_MIN_SHARED_SIZE = 1 << 15  # On smaller images, threads mostly wait for the interpreter.


def box_lines_by_image(
    lines: np.ndarray, boxes: Sequence[tuple[Box, ...]], mode: str, arithmetic: Arithmetic
) -> np.ndarray:
    out, workers = np.empty(lines.shape, arithmetic.result), max(worker_limit() // len(boxes), 1)

    def run(first: int, last: int) -> None:
        with config(workers=workers):
            for image in range(first, last):
                out[image] = box_lines(lines[image], boxes[image], mode, arithmetic)

    parallel(run, len(boxes), _NANOSECONDS_PER_VALUE * lines.size * (lines[0].size >= _MIN_SHARED_SIZE))
    return out
