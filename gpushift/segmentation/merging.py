"""The merge rule. It sees the graph of fragments alone and runs on the host, whatever the device."""

import math

import numpy as np

from gpushift.backend.jit import inline, jit

# Columns of a region's sums and of its traits. Its colours follow.
_AREA, _PERIMETER, _SPREAD, _SLOPE, _TEXTURE = range(5)
# Columns of a border's sums.
_LENGTH, _RELIEF, _STEP = range(3)

SIZE_EXPONENT = 3 / 8  # Of the regions' area, in the cost.

_SHARE_A_ROUND = 0.25
_MUCH_LARGER = 8


def merge(
    sums: np.ndarray,
    ends: np.ndarray,
    borders: np.ndarray,
    *,
    threshold: float,
    n_regions: int | None,
    min_size: int,
) -> tuple[np.ndarray, int]:
    """Each fragment's region, numbered largest first and then by first fragment, and how many there are.

    Borders go, cheapest first, up to the threshold or else down to `n_regions`. So do those of regions
    below `min_size`. The arrays are as `in_levels` gives them, and are overwritten.
    """
    forest = _Forest(sums, ends, borders)
    if n_regions is None:
        forest.merge(threshold=threshold)
    forest.merge(below=min_size)
    if n_regions is not None:
        forest.merge(down_to=n_regions)
    return forest.numbered()


class _Forest:
    """Regions as trees of fragments. A root holds its region's sums."""

    def __init__(self, sums: np.ndarray, ends: np.ndarray, borders: np.ndarray) -> None:
        self.count = len(sums)
        self.parent = np.arange(self.count)
        self.ends, self.borders = ends, borders
        area, colors = sums[:, 0], sums[:, 3:]
        perimeter = np.bincount(ends.reshape(-1), np.repeat(borders[:, _LENGTH], 2), self.count)
        self.regions = np.column_stack([area, perimeter, (colors**2).sum(axis=1) / area, sums[:, 1:]])
        self.traits = np.empty_like(self.regions)
        self._tidy(self.parent)

    def merge(self, *, threshold: float = math.inf, below: float = math.inf, down_to: int = 1) -> None:
        """Take a share of the borders at a time: a priority queue would reprice a hub's at every merge."""
        while self.count > down_to and len(self.ends):
            costs = np.full(len(self.ends), math.inf)
            _price(self.traits, self.ends, self.borders, float(below), costs)
            allowed = int(np.count_nonzero(costs < threshold))
            if not allowed:
                return
            rank = min(int(len(costs) * _SHARE_A_ROUND), allowed - 1)
            cheap = np.flatnonzero(costs <= np.partition(costs, rank)[rank])
            order = cheap[np.argsort(costs[cheap], kind="stable")]
            grown, absorbed = np.zeros((2, len(self.parent)), bool)
            self.count -= _unite(
                self.regions, self.parent, self.ends, order, self.count - down_to, grown, absorbed
            )
            self._tidy(np.flatnonzero(grown))

    def _tidy(self, grown: np.ndarray) -> None:
        slots = np.zeros(2 << len(self.ends).bit_length(), np.uint32)
        kept = _contract(self.regions, self.parent, self.ends, self.borders, slots)
        self.ends, self.borders = self.ends[:kept], self.borders[:kept]
        _describe(self.regions, self.traits, grown)

    def numbered(self) -> tuple[np.ndarray, int]:
        root = self.parent
        while not np.array_equal(above := root[root], root):
            root = above
        roots = np.flatnonzero(root == np.arange(len(root)))  # Each is its region's first fragment.
        number = np.empty(len(root), np.int32)
        number[roots[np.argsort(-self.regions[roots, _AREA], kind="stable")]] = np.arange(len(roots))
        return number[root], len(roots)


@jit
def _describe(regions, traits, changed):  # type: ignore[no-untyped-def]
    """Turn sums into what the cost compares. The spread is that of the fragments' mean colours."""
    for region in changed:
        area = regions[region, _AREA]
        variance = regions[region, _SPREAD] / area
        for column in range(_TEXTURE + 1, regions.shape[1]):
            traits[region, column] = regions[region, column] / area
            variance -= traits[region, column] ** 2
        traits[region, _AREA], traits[region, _PERIMETER] = area, regions[region, _PERIMETER]
        traits[region, _SPREAD] = math.sqrt(max(variance, 0.0))
        is_strip = area < 1.25 * regions[region, _PERIMETER]
        traits[region, _SLOPE] = regions[region, _SLOPE] / area if is_strip else 0
        traits[region, _TEXTURE] = 60 * math.log(regions[region, _TEXTURE] / area + 1.3)


@inline
def _cost(traits, first, second, length, relief, step):  # type: ignore[no-untyped-def]
    """How much a border deserves to stay, from its mean relief and step, in levels of an 8-bit photo."""
    a, b = traits[first, _AREA], traits[second, _AREA]
    squares = 0.0
    for column in range(_TEXTURE, traits.shape[1]):
        squares += (traits[first, column] - traits[second, column]) ** 2
    contrast = math.sqrt(squares) + 5
    # The floor fades out with the step, so that a cell's wall across a flat area costs next to nothing.
    edge = (relief + 0.1) ** 3 * (step + min(2, 4 * step + 0.001))
    spread = (a * traits[first, _SPREAD] + b * traits[second, _SPREAD]) / (a + b) + 2
    enclosure = length / min(traits[first, _PERIMETER], traits[second, _PERIMETER])
    size = math.sqrt(math.sqrt(math.sqrt((a * b / (a + b)) ** 3)))  # Far quicker than the power.
    # A strip that is as steep inside as along its side is the blur of an edge, not a thing.
    slope = max(traits[first, _SLOPE], traits[second, _SLOPE])
    solidity = min(max((relief / slope - 1) / 0.15, 0.02), 1.0) if slope else 1.0
    return contrast * edge * size * solidity**2 / math.sqrt(spread * enclosure)


@jit
def _price(traits, ends, borders, below, costs):  # type: ignore[no-untyped-def]
    """Fill in the cost of each border that has a region smaller than `below`."""
    for border in range(len(ends)):
        first, second, length = ends[border, 0], ends[border, 1], borders[border, _LENGTH]
        if min(traits[first, _AREA], traits[second, _AREA]) < below:
            relief, step = borders[border, _RELIEF] / length, borders[border, _STEP] / length
            costs[border] = _cost(traits, first, second, length, relief, step)


@inline
def _find(parent, region):  # type: ignore[no-untyped-def]
    while parent[region] != region:
        parent[region] = parent[parent[region]]
        region = parent[region]
    return region


@jit
def _unite(regions, parent, ends, order, most, grown, absorbed):  # type: ignore[no-untyped-def]
    """Remove up to `most` of the borders in `order`, mark the regions that grew, and return how many went.

    A merge makes its regions' other costs stale, so those borders wait for the next round. The larger
    region alone has hardly changed, and may go on to take neighbours that are much smaller.
    """
    merges = 0
    for border in order:
        if absorbed[ends[border, 0]] or absorbed[ends[border, 1]]:
            continue
        small, large = _find(parent, ends[border, 0]), _find(parent, ends[border, 1])
        if regions[small, _AREA] > regions[large, _AREA]:
            small, large = large, small
        if grown[small] or (grown[large] and regions[large, _AREA] < _MUCH_LARGER * regions[small, _AREA]):
            continue
        kept, gone = min(small, large), max(small, large)
        for column in range(regions.shape[1]):
            regions[kept, column] += regions[gone, column]
        parent[gone], grown[kept], absorbed[small] = kept, True, True
        merges += 1
        if merges == most:
            break
    return merges


@jit
def _contract(regions, parent, ends, borders, slots):  # type: ignore[no-untyped-def]
    """Drop the borders inside regions, add up those between the same two, and return how many are left."""
    kept = 0
    for border in range(len(ends)):
        first, second = _find(parent, ends[border, 0]), _find(parent, ends[border, 1])
        first, second = min(first, second), max(first, second)
        if first == second:
            regions[first, _PERIMETER] -= 2 * borders[border, _LENGTH]
            continue
        slot = (first * 0x9E3779B1 + second) * 0x2545F4914F6CDD1D >> 32 & len(slots) - 1
        while slots[slot] and (ends[slots[slot] - 1, 0] != first or ends[slots[slot] - 1, 1] != second):
            slot = slot + 1 & len(slots) - 1
        if slots[slot]:
            for column in range(3):
                borders[slots[slot] - 1, column] += borders[border, column]
        else:
            ends[kept, 0], ends[kept, 1] = first, second
            for column in range(3):
                borders[kept, column] = borders[border, column]
            kept += 1
            slots[slot] = kept
    return kept
