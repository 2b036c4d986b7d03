"""One order statistic of each row. The array API standard can only sort."""

import numpy as np

from gpushift.backend.arrays import namespace
from gpushift.backend.libraries import Array, is_tensor


def ranked_in_rows(rows: Array, rank: int) -> Array:
    """The value that sorting would put at place `rank` of each row. The rows may be reordered."""
    if is_tensor(rows):
        return rows.topk(rank + 1, largest=False, sorted=False).values.amax(1)
    xp = namespace(rows)
    if isinstance(rows, np.ndarray):
        rows.partition(rank, axis=1)
    else:
        rows = xp.sort(rows, axis=1, stable=False)
    return xp.asarray(rows[:, rank], copy=True)  # A view would keep the rows alive.
