"""`RowPairs` on wide keys replaced by their 16-bit ranks in the tile, of which a vector holds more.

Ranks come from sorting tags, which is far faster than `argsort`. A tag packs the high bits of a key above
its index in the tile. Keys that tie in their high bits are then sorted again by their low bits.
"""

from typing import Any

import numpy as np

from gpushift.backend.jit import empty_aligned, inline, jit
from gpushift.ops.ranklets.cpu_fields import pad_stride
from gpushift.ops.ranklets.cpu_pairs import RowPairs

_MAX_TILE_KEYS = 1 << 16  # A tile's indices and its ranks must fit in 16 bits.
_HIGH_BITS = 46  # With the index that makes 62 bits, so a tag is a finite positive double.
_MIN_NORMAL = 1 << 52  # The bits of the smallest normal double. It is added, as denormals may compare as 0.
_TILE_WIDTH = 448  # With its halo, a row is then about as long as in `RowPairs`.


class RankedRowPairs(RowPairs):
    @staticmethod
    def estimate_nanoseconds(half: int, key_bytes: int) -> float:
        return 15 + 1.05 * RowPairs.estimate_nanoseconds(half, 2)

    @staticmethod
    def choose_tile_shape(half: int) -> tuple[int, int]:
        return _MAX_TILE_KEYS // pad_stride(_TILE_WIDTH + 2 * half - 1) - 2 * half + 1, _TILE_WIDTH

    def __call__(self, keys: Any, origin: int, targets: Any, left: int, width: int, out: Any) -> None:
        halo, ranks = 2 * self.half - 1, empty_aligned(len(keys), np.int16)
        keys, tags = keys[origin:], np.empty((len(targets) + halo) * (width + halo), np.int64)
        _make_tags(keys, width + halo, self.stride, tags)
        tags.view(np.float64).sort()  # NumPy sorts doubles faster than int64.
        positions, new_tags = np.empty((2, len(tags)), np.int64)
        count = _retag_ties(keys, tags, positions, new_tags)
        tags[positions[:count]] = np.sort(new_tags[:count])
        _assign_ranks(keys, tags, ranks[origin:])
        super().__call__(ranks, origin, targets, left, width, out)


@jit
def _make_tags(keys: Any, width: int, stride: int, tags: Any) -> None:
    """A tag is (the high bits of key − smallest key, index)."""
    height, smallest, largest = len(tags) // width, np.int64(keys[0]), np.int64(keys[0])
    for y in range(height):
        for x in range(width):
            key = np.int64(keys[np.uint64(y * stride + x)])
            smallest, largest = min(smallest, key), max(largest, key)
    shift = np.uint64(0)
    while np.uint64(largest - smallest) >> shift >> np.uint64(_HIGH_BITS):
        shift += np.uint64(1)
    for y in range(height):
        for x in range(width):
            index = y * stride + x
            high = np.int64(np.uint64(keys[np.uint64(index)] - smallest) >> shift)
            tags[np.uint64(y * width + x)] = _MIN_NORMAL + high * _MAX_TILE_KEYS + index


@jit
def _retag_ties(keys: Any, tags: Any, positions: Any, new_tags: Any) -> int:
    """Find the runs of tags whose keys differ only in their low bits, and make tags that sort by those.

    A new tag is (start of the run, low bits, index). Returns how many there are.
    """
    count = start = 0
    while start < len(tags):
        stop, first, is_mixed = start + 1, _get_key(keys, tags[start]), False
        while stop < len(tags) and tags[stop] ^ tags[start] < _MAX_TILE_KEYS:
            stop, is_mixed = stop + 1, is_mixed | (_get_key(keys, tags[stop]) != first)
        for position in range(start, stop if is_mixed else start):
            order = (start << (65 - _HIGH_BITS)) + _get_key(keys, tags[position]) - first
            positions[count], new_tags[count] = (
                position,
                order * _MAX_TILE_KEYS + tags[position] % _MAX_TILE_KEYS,
            )
            count += 1
        start = stop
    return count


@jit
def _assign_ranks(keys: Any, tags: Any, ranks: Any) -> None:
    rank, last = -_MAX_TILE_KEYS // 2, _get_key(keys, tags[0])
    for tag in tags:
        rank, last = rank + (_get_key(keys, tag) != last), _get_key(keys, tag)
        ranks[np.uint16(tag)] = rank


@inline
def _get_key(keys: Any, tag: int) -> Any:
    return keys[np.uint16(tag)]
