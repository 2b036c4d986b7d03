"""The union of regions, and the contraction of the borders that are left."""

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import jit
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.persistence.cpu import find_root
from gpushift.ops.region_merge.portable import AREA, PERIMETER
from gpushift.ops.region_sums import KEY, LENGTH

_MIN_ABSORBING_RATIO = 8  # Of areas. Merging so small a neighbor hardly changes a region's other costs.


@jit
def unite(
    sums: np.ndarray,
    parent: np.ndarray,
    markers: np.ndarray,
    borders: np.ndarray,
    cost_keys: np.ndarray,
    min_size: int,
    merges: np.ndarray,
    has_grown: np.ndarray,
) -> int:
    """Merge across the keys' borders in order, mark the regions that grew, and return the number of merges.

    A merge makes its regions' other costs stale, so those borders wait for the next round. A region that
    has grown may only go on to absorb much smaller neighbors. Each merge fills a row of `merges`, until
    none is left: its border's row, and the bits of its level, as `MergeTree` defines it.
    """
    count = 0
    for cost_key in cost_keys:
        key = borders[np.uint32(cost_key), KEY]
        small, large = np.uint32(key >> 32), np.uint32(key)
        if sums[small, AREA] > sums[large, AREA]:
            small, large = large, small
        is_comparable = sums[large, AREA] < _MIN_ABSORBING_RATIO * sums[small, AREA]
        is_stale = has_grown[small] | has_grown[large] & is_comparable
        if is_stale | (parent[small] != small) | (parent[large] != large) | (count == len(merges)):
            continue
        if markers[small] > 0 and 0 < markers[large] != markers[small]:
            continue
        markers[large] = larger(markers[large], markers[small])
        merges[count, 0] = np.uint32(cost_key)
        merges[count, 1] = (cost_key >> 32) * (sums[small, AREA] >= min_size)
        for column in range(sums.shape[1]):
            sums[large, column] += sums[small, column]
        parent[small], has_grown[large] = large, True
        count += 1
    return count


@jit
def number_components(edges: np.ndarray, labels: np.ndarray) -> int:
    """Turn `labels` from 0, 1, ... into each node's component, in the order of their first nodes."""
    for k in range(len(edges)):
        first, second = find_root(labels, edges[k, 0]), find_root(labels, edges[k, 1])
        labels[larger(first, second)] = smaller(first, second)
    count = 0
    for node in range(len(labels)):  # A parent precedes its children, so it already has its number.
        is_root = labels[node] == node
        labels[node] = count if is_root else labels[labels[node]]
        count += is_root
    return count


def contract(
    borders: np.ndarray, sources: np.ndarray, parent: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move the borders to their regions' parents, and add up those between the same two.

    Those that now lie inside a region leave its perimeter. The rest are returned, in the start of `out`,
    ordered by their lower region and then as they came, and for each the item of `sources` of one of its
    parts. `borders` is overwritten.
    """
    starts, order = np.zeros(len(parent) + 1, np.uint32), np.empty(len(borders), np.uint32)
    kept_sources = np.empty_like(sources)
    kept = _contract(borders, sources, parent, sums, starts, order, out, kept_sources)
    return out[:kept], kept_sources[:kept]


@jit
def _contract(
    borders: np.ndarray,
    sources: np.ndarray,
    parent: np.ndarray,
    sums: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    out: np.ndarray,
    kept_sources: np.ndarray,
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
        kept_sources[np.uintp(row)] = sources[border]
        kept += 1 + repeats
    return kept
