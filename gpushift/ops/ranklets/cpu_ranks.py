"""Wide keys replaced by their 16-bit ranks within a tile, of which a vector compares more at a time."""

from typing import Any

import numpy as np

from gpushift.backend.jit import empty_aligned, inline, jit
from gpushift.ops.ranklets.cpu_fields import padded_length
from gpushift.ops.ranklets.cpu_pairs import Pairs

_PLACES = 1 << 16
_HIGH_BITS = 46
_MIN_NORMAL = 1 << 52  # The bits of that double.
_WIDEST = 448


class PairsOfRanks(Pairs):
    @staticmethod
    def nanoseconds(half: int, key_bytes: int) -> float:
        return 15 + 1.05 * Pairs.nanoseconds(half, 2)

    @staticmethod
    def tile(half: int) -> tuple[int, int]:
        return _PLACES // padded_length(_WIDEST + 2 * half - 1) - 2 * half + 1, _WIDEST

    def __call__(self, keys: Any, origin: int, targets: Any, left: int, width: int, out: Any) -> None:
        halo, ranks = 2 * self.half - 1, empty_aligned(len(keys), np.int16)
        keys, tags = keys[origin:], np.empty((len(targets) + halo) * (width + halo), np.int64)
        _tag(keys, width + halo, self.stride, tags)
        tags.view(np.float64).sort()  # NumPy sorts doubles fastest, and far faster than by argsort.
        spots, retags = np.empty((2, len(tags)), np.int64)
        count = _tag_mixed_runs(keys, tags, spots, retags)
        tags[spots[:count]] = np.sort(retags[:count])
        _rank(keys, tags, ranks[origin:])
        super().__call__(ranks, origin, targets, left, width, out)


@jit
def _tag(keys: Any, width: int, stride: int, tags: Any) -> None:
    """The highest bits of each key's distance from the least, and then its place, as an ordinary double."""
    height, least, most = len(tags) // width, np.int64(keys[0]), np.int64(keys[0])
    for y in range(height):
        for x in range(width):
            key = np.int64(keys[np.uint64(y * stride + x)])
            least, most = min(least, key), max(most, key)
    shift = np.uint64(0)
    while np.uint64(most - least) >> shift >> np.uint64(_HIGH_BITS):
        shift += np.uint64(1)
    for y in range(height):
        for x in range(width):
            place = y * stride + x
            high = np.int64(np.uint64(keys[np.uint64(place)] - least) >> shift)
            tags[np.uint64(y * width + x)] = _MIN_NORMAL + high * _PLACES + place


@jit
def _tag_mixed_runs(keys: Any, tags: Any, spots: Any, retags: Any) -> int:
    """Find the runs of sorted tags whose keys differ only in the lowest bits, and tag them by those."""
    count = start = 0
    while start < len(tags):
        stop, first, is_mixed = start + 1, _key(keys, tags[start]), False
        while stop < len(tags) and tags[stop] ^ tags[start] < _PLACES:
            stop, is_mixed = stop + 1, is_mixed | (_key(keys, tags[stop]) != first)
        for at in range(start, stop if is_mixed else start):
            order = (start << (65 - _HIGH_BITS)) + _key(keys, tags[at]) - first
            spots[count], retags[count] = at, order * _PLACES + tags[at] % _PLACES
            count += 1
        start = stop
    return count


@jit
def _rank(keys: Any, tags: Any, ranks: Any) -> None:
    rank, last = -_PLACES // 2, _key(keys, tags[0])
    for tag in tags:
        rank, last = rank + (_key(keys, tag) != last), _key(keys, tag)
        ranks[np.uint16(tag)] = rank


@inline
def _key(keys: Any, tag: int) -> Any:
    return keys[np.uint16(tag)]
