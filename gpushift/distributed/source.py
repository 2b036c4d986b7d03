"""A `PointSource` whose parts are the blocks of Dask arrays, and whose passes are Dask's tasks."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gpushift.backend.arrays import cast, namespace, widest_float, working_float
from gpushift.core.points import choose_weight_unit, divide_weights
from gpushift.core.source import (
    ArraySource,
    Combine,
    PointSource,
    Result,
    Transform,
    add_all,
    numeric_context,
    take_weighted_rows,
)
from gpushift.distributed.point_blocks import PointBlock, PointBlocks

MAX_GATHERED_NUMBERS = 2**27  # 1 GiB of float64, which one process can be expected to hold.
_MAX_NUMBERS_IN_MEMORY = 2**24  # So few may be gathered just to save passes.


class _BlockStats(NamedTuple):
    """Of the rows of a block that have weight."""

    rows: int = 0
    smallest: float = math.inf
    largest: float = 0.0
    relative_total: float = 0.0  # The sum of the weights over the largest.
    is_weighted: bool = False


class DaskSource(PointSource):
    """Its first pass, whatever the step, also checks and measures the weights, and finds any masks."""

    is_lazy = True

    def __init__(self, blocks: PointBlocks) -> None:
        self._blocks, self.like = blocks, blocks.like
        self.count, self.dimensions = blocks.points.shape
        self.is_weighted = blocks.weights is not None or blocks.mask is not None
        self.weight_unit = 1.0  # What each block's weights are divided by.
        self._drops_zero_weights = False
        self._stats: list[_BlockStats] = []

    def fold_parts(
        self, step: Callable[..., Result], combine: Combine[Result], each: Sequence[Any] | None = None
    ) -> Result:
        reader = self._reader
        if not self._stats:
            found = self._blocks.fold(partial(reader.run_first, step), partial(_combine_first, combine), each)
            if found is None:
                raise ValueError(
                    "the weights are all zero, or every row is masked: at least one point must count"
                )
            result, stats = found
            self._stats = [stats.get(start, _BlockStats()) for start in self._blocks.starts]
            self.is_weighted |= any(block.is_weighted or not block.rows for block in self._stats)
            self.weight_unit = choose_weight_unit(self._largest_weight)
            if self._reader == reader:  # Otherwise the weights were extreme, or some blocks had masks.
                return result
        return self._blocks.fold(partial(self._reader.run, step), combine, each)

    @property
    def _reader(self) -> "_PartReader":
        return _PartReader(
            self.transforms,
            self.dimensions,
            self.is_checked,
            self.is_weighted,
            self.weight_unit,
            self._drops_zero_weights,
        )

    @property
    def _largest_weight(self) -> float:
        return max(block.largest for block in self._stats)

    def check(self) -> None:
        if not self.is_checked:
            self.fold_parts(_check_part, add_all)
            self.is_checked = True

    def check_fits(self, purpose: str) -> None:
        if self.count > (limit := MAX_GATHERED_NUMBERS // self.like.shape[1]):
            raise ValueError(
                f"{purpose} needs all {self.count:,} points in memory, and the limit for a Dask array is "
                f"{limit:,}: pass a sample, or compute the array first if it fits"
            )

    @property
    def fits_in_memory(self) -> bool:  # type: ignore[override]
        return self.count * self.like.shape[1] <= _MAX_NUMBERS_IN_MEMORY

    def drop_zero_weights(self) -> Self:
        self.check()
        other = copy.copy(self)
        other._drops_zero_weights, other.count = True, sum(block.rows for block in self._stats)
        other.is_weighted = min(block.smallest for block in self._stats) < self._largest_weight
        return other

    @property
    def part_starts(self) -> Sequence[int]:
        if not self._drops_zero_weights:
            return self._blocks.starts
        return np.cumsum([0] + [block.rows for block in self._stats[:-1]]).tolist()

    @property
    def _part_weights(self) -> np.ndarray:
        if not self._stats:
            self.check()
        return np.array([block.relative_total * (block.largest / self.weight_unit) for block in self._stats])

    @property
    def part_fractions(self) -> np.ndarray:
        return self._part_weights / self._part_weights.sum()

    @property
    def total_weight(self) -> float:
        return float(self._part_weights.sum())


class _PartReader(NamedTuple):
    """How a worker makes an `ArraySource` of a block. A block with no weight gives None."""

    transforms: tuple[Transform, ...]
    dimensions: int
    is_checked: bool
    is_weighted: bool
    weight_unit: float
    drops_zero_weights: bool

    def run_first(self, step: Callable[..., Any], block: PointBlock, *items: Any) -> Any:
        """The step's result, and the block's statistics under its first row."""
        if (part := _read_block(block)) is None:
            return None
        part = ArraySource.from_table(part.points, part.weights, block.first_row)
        return self._run_on_part(step, part, *items), {block.first_row: _measure(part)}

    def run(self, step: Callable[..., Any], block: PointBlock, *items: Any) -> Any:
        return None if (part := _read_block(block)) is None else self._run_on_part(step, part, *items)

    def _run_on_part(self, step: Callable[..., Any], part: ArraySource, *items: Any) -> Any:
        points, weights, xp = part.points, part.weights, namespace(part.points)
        if self.drops_zero_weights and weights is not None:
            points, weights = take_weighted_rows(points, weights)
        if self.is_weighted and weights is None:  # Other blocks have masks.
            weights = xp.ones_like(points[:, 0], dtype=xp.float32)
        part = part.with_arrays(
            points, divide_weights(weights, self.weight_unit) if self.is_weighted else None
        )
        part.transforms, part.dimensions, part.is_checked = self.transforms, self.dimensions, self.is_checked
        with numeric_context():
            return step(part, *items)


def _read_block(block: PointBlock) -> ArraySource | None:
    if (found := block.read()) is None:
        return None
    (points, weights), _ = found
    if weights is not None:
        if not bool(namespace(weights).any(weights != 0)):  # synchronize
            return None
        weights = cast(weights, working_float(weights))
    return ArraySource(points, weights, first_row=block.first_row)


def _measure(part: ArraySource) -> _BlockStats:
    if part.weights is None:
        return _BlockStats(part.count, 1.0, 1.0, part.count)
    xp, largest = namespace(part.weights), part.largest_weight or 1.0
    weights = part.weights[part.weights > 0] if part.may_have_zero_weights else part.weights  # synchronize
    unit = choose_weight_unit(largest)
    total = float(xp.sum(divide_weights(weights, unit), dtype=widest_float(weights)))  # synchronize
    return _BlockStats(weights.shape[0], float(xp.min(weights)), largest, total / (largest / unit), True)


def _combine_first(combine: Combine[Any], parts: list[tuple[Any, dict[int, _BlockStats]]]) -> Any:
    results, stats = zip(*parts, strict=True)
    with numeric_context():
        return combine(list(results)), {start: block for some in stats for start, block in some.items()}


def _check_part(part: ArraySource) -> int:
    part.check()
    return part.count
