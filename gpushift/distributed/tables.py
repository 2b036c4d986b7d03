"""The passes that clustering makes over all the points, as Dask tasks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, take_rows, to_host, widest_float
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import weights_or_ones
from gpushift.clustering.inputs import Given, read
from gpushift.clustering.space import Space
from gpushift.clustering.table import Table, computing, drawn_rows, drawn_shares
from gpushift.distributed.points import Chunk, Chunks, split_rows

_NUMBERS_THAT_FIT = 2**24
_SPREAD_ROWS = 255  # What `Space.around` reads.


def read_chunk(chunk: Chunk) -> Given:
    return read(chunk.points, chunk.weights, chunk.mask, first_row=chunk.first_row)


class _Census(NamedTuple):
    """Of a chunk's points that have weight."""

    rows: int = 0
    least: float = math.inf
    most: float = 0.0
    total: float = 0.0  # In units of the most.
    spread: Any = None  # A few of them, on the host.


class ChunkedTable:
    """A `clustering.table.Source`. Making one takes a pass, which checks the points and finds their space."""

    def __init__(self, chunks: Chunks, metric: str) -> None:
        length, dimensions = chunks.points.shape
        space = Space.around(np.zeros((1, dimensions)), metric)
        found = chunks.collect(partial(_census, space, -(-length // _SPREAD_ROWS)))
        self._chunks, self._rows = chunks, np.array([part.rows for part in found])
        self.count = int(self._rows.sum())
        if not self.count:
            raise ValueError("the weights are all zero: at least one point must count")
        self.fits_in_memory = self.count * dimensions <= _NUMBERS_THAT_FIT
        self.space = Space.around(np.concatenate([part.spread for part in found if part.rows]), metric)
        most = max(part.most for part in found)
        self._largest = None if min(part.least for part in found) == most else most
        self._totals = np.array([part.total * (part.most / most) for part in found])

    def sample(self, space: Space, most: int) -> tuple[Array, Array | None]:
        self._chunks.check_fits(min(most, self.count), "seeds='all'")
        picks: Any = [slice(None)] * len(self._rows)
        if self.count > most and self._largest is None:
            picks = split_rows(drawn_rows(self.count, most), np.cumsum(self._rows) - self._rows)
        elif self.count > most:
            shares = self._totals / self._totals.sum()
            draws = split_rows(drawn_shares(most), np.cumsum(shares) - shares)
            picks = [own / (share or 1) for own, share in zip(draws, shares, strict=True)]
        return self._chunks.fold(self._on_tables(partial(_sampled, space, most)), _concatenated, picks)

    def fold(self, space: Space, block: Callable[..., Any], combine: Callable[[list[Any]], Any]) -> Any:
        return self._chunks.fold(
            self._on_tables(partial(Table.fold, space=space, block=block, combine=combine)), combine
        )

    def _on_tables(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return partial(_on_table, step, self._largest)


def _on_table(step: Callable[..., Any], largest: float | None, chunk: Chunk, *extra: Any) -> Any:
    if not chunk.has_weight:
        return None
    table = read_chunk(chunk).table
    if largest is not None:  # Beside a masked chunk, one that is not has no weights of its own.
        table = Table(table.points, weights_or_ones(table.weights, table.points))
    with computing():
        return step(table.counting(largest), *extra)


def _census(space: Space, stride: int, chunk: Chunk) -> _Census:
    if not chunk.has_weight:
        return _Census()
    table = read_chunk(chunk).table
    table.check(space, first_row=chunk.first_row)
    points, weights = table.counting().points, table.weights
    # The rows at even steps through the whole table. Where some are left out, at least one of the rest.
    spread = to_host(points[-chunk.first_row % stride if weights is None else 0 :: stride, :])  # synchronize
    if weights is None:
        return _Census(len(points), 1.0, 1.0, len(points), spread)
    weights = cast(weights[weights > 0], widest_float(weights))
    least, most = float(weights.min()), float(weights.max())  # synchronize
    return _Census(len(points), least, most, float((weights / most).sum()), spread)


def _sampled(space: Space, most: int, table: Table, picks: Any) -> tuple[Array, Array | None]:
    """`picks` is all the rows, or some rows, or for weighted points some shares of the chunk's weight."""
    if isinstance(picks, slice):
        return table.sample(space, table.count)
    rows, times = (move_like(picks, table.points), None) if table.weights is None else table.drawn(picks)
    return space.embed(take_rows(table.points, rows)), None if times is None else times / most


def _concatenated(parts: list[tuple[Array, Array | None]]) -> tuple[Array, Array | None]:
    xp, (points, weights) = namespace(parts[0][0]), zip(*parts, strict=True)
    return xp.concat(points), None if weights[0] is None else xp.concat(weights)
