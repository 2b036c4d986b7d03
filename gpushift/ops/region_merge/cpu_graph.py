"""Uniting regions, and tidying the borders that are left."""

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import jit
from gpushift.ops.region_merge.cpu_costs import AREA, PERIMETER

_MUCH_LARGER = 8


@jit(_nrt=False)
def unite(sums, parent, borders, offers, most, grown):  # type: ignore[no-untyped-def]
    """Remove up to `most` of the borders on offer, mark the regions that grew, and return how many went.

    A merge makes its regions' other costs stale, so those borders wait for the next round. The larger
    region alone has hardly changed, and may go on to take neighbours that are much smaller.
    """
    merges = 0
    for offer in offers:
        ends = borders[np.uint32(offer), 0]
        small, large = np.uint32(ends >> 32), np.uint32(ends)
        if sums[small, AREA] > sums[large, AREA]:
            small, large = large, small
        is_stale = grown[small] | grown[large] & (sums[large, AREA] < _MUCH_LARGER * sums[small, AREA])
        if is_stale | (parent[small] != small) | (parent[large] != large) | (merges == most):
            continue
        for column in range(sums.shape[1]):
            sums[large, column] += sums[small, column]
        parent[small], grown[large] = large, True
        merges += 1
    return merges


def contract(borders: np.ndarray, parent: np.ndarray, sums: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Move the borders to their regions' parents, and add up those between the same two.

    Those that now lie inside a region leave its perimeter. The rest are returned, in the start of `out`,
    ordered by their lower region and then as they came. `borders` is overwritten.
    """
    starts, order = np.zeros(len(parent) + 1, np.uint32), np.empty(len(borders), np.uint32)
    return out[: _contract(borders, parent, sums, starts, order, out)]


@jit(_nrt=False)
def _contract(borders, parent, sums, starts, order, out):  # type: ignore[no-untyped-def]
    """A counting sort. Choices are made by arithmetic: a branch guessed wrong costs more than a border."""
    for border in range(len(borders)):
        first, second = parent[np.uint32(borders[border, 0] >> 32)], parent[np.uint32(borders[border, 0])]
        swap = (first ^ second) * (first > second)
        low = np.uint32((first ^ swap) + (len(parent) - first) * (first == second))  # Insiders sort last.
        borders[border, 0] = np.int64(low) << 32 | np.int64(second ^ swap)
        starts[low] += 1
    outside = total = 0
    for region in range(len(starts)):
        outside = total
        total += starts[region]
        starts[region] = outside
    for border in range(len(borders)):
        low = np.uint32(borders[border, 0] >> 32)
        order[starts[low]] = border
        starts[low] += 1
    for turn in range(outside, len(borders)):
        border = order[np.uintp(turn)]
        sums[np.uint32(borders[border, 0]), PERIMETER] -= 2 * borders[border, 1]

    latest = starts  # From here on, 1 more than the last row of `out` that ends at each region.
    for region in range(len(latest)):
        latest[region] = 0
    kept = first_of_low = last_low = 0
    for turn in range(outside):
        border = order[turn]
        ends = borders[border, 0]
        first_of_low += (kept - first_of_low) * (ends >> 32 != last_low)
        last_low, seen = ends >> 32, np.int64(latest[np.uint32(ends)])
        is_seen = (first_of_low - seen) >> 63  # All ones or all zeros.
        row = kept + (seen - 1 - kept & is_seen)
        simd.store(out, 4 * row, simd.load(borders, 4 * border, 4) + (simd.load(out, 4 * row, 4) & is_seen))
        out[np.uintp(row), 0], latest[np.uint32(ends)] = ends, row + 1
        kept += 1 + is_seen
    return kept
