"""The union of regions, and the contraction of the borders that are left."""

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import jit
from gpushift.ops.region_merge.portable import AREA, PERIMETER
from gpushift.ops.region_sums import KEY, LENGTH

_MIN_ABSORBING_RATIO = 8  # Of areas. Merging so small a neighbor hardly changes a region's other costs.


@jit
def unite(
    sums: np.ndarray,
    parent: np.ndarray,
    borders: np.ndarray,
    cost_keys: np.ndarray,
    max_merges: int,
    has_grown: np.ndarray,
) -> int:
    """Merge across the keys' borders in order, mark the regions that grew, and return the number of merges.

    A merge makes its regions' other costs stale, so those borders wait for the next round. A region that
    has grown may only go on to absorb much smaller neighbors.
    """
    merges = 0
    for cost_key in cost_keys:
        key = borders[np.uint32(cost_key), KEY]
        small, large = np.uint32(key >> 32), np.uint32(key)
        if sums[small, AREA] > sums[large, AREA]:
            small, large = large, small
        is_comparable = sums[large, AREA] < _MIN_ABSORBING_RATIO * sums[small, AREA]
        is_stale = has_grown[small] | has_grown[large] & is_comparable
        if is_stale | (parent[small] != small) | (parent[large] != large) | (merges == max_merges):
            continue
        for column in range(sums.shape[1]):
            sums[large, column] += sums[small, column]
        parent[small], has_grown[large] = large, True
        merges += 1
    return merges


def contract(borders: np.ndarray, parent: np.ndarray, sums: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Move the borders to their regions' parents, and add up those between the same two.

    Those that now lie inside a region leave its perimeter. The rest are returned, in the start of `out`,
    ordered by their lower region and then as they came. `borders` is overwritten.
    """
    starts, order = np.zeros(len(parent) + 1, np.uint32), np.empty(len(borders), np.uint32)
    return out[: _contract(borders, parent, sums, starts, order, out)]


@jit
def _contract(
    borders: np.ndarray,
    parent: np.ndarray,
    sums: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    out: np.ndarray,
) -> int:
    """Conditions are written as arithmetic, since a mispredicted branch costs more than a border."""
    # A counting sort by the lower region. Borders inside a region go to an extra, last bucket.
    for border in range(len(borders)):
        key = borders[border, KEY]
        first, second = parent[np.uint32(key >> 32)], parent[np.uint32(key)]
        swap = (first ^ second) * (first > second)
        low = np.uint32((first ^ swap) + (len(parent) - first) * (first == second))
        borders[border, KEY] = np.int64(low) << 32 | np.int64(second ^ swap)
        starts[low] += 1
    n_outer = total = 0
    for region in range(len(starts)):
        n_outer = total
        total += starts[region]
        starts[region] = n_outer
    for border in range(len(borders)):
        low = np.uint32(borders[border, KEY] >> 32)
        order[starts[low]] = border
        starts[low] += 1
    for k in range(n_outer, len(borders)):
        border = order[np.uintp(k)]
        sums[np.uint32(borders[border, KEY]), PERIMETER] -= 2 * borders[border, LENGTH]

    # A border repeats a row of `out` if its higher region has had one since its bucket began.
    latest = starts  # Reused: for each higher region, 1 more than its last row.
    for region in range(len(latest)):
        latest[region] = 0
    kept = bucket_start = last_low = 0
    for k in range(n_outer):
        border = order[k]
        key = borders[border, KEY]
        bucket_start += (kept - bucket_start) * (key >> 32 != last_low)
        last_low, seen = key >> 32, np.int64(latest[np.uint32(key)])
        repeats = (bucket_start - seen) >> 63  # All ones or all zeros.
        row = kept + (seen - 1 - kept & repeats)
        simd.store(out, 4 * row, simd.load(borders, 4 * border, 4) + (simd.load(out, 4 * row, 4) & repeats))
        out[np.uintp(row), KEY], latest[np.uint32(key)] = key, row + 1
        kept += 1 + repeats
    return kept
