"""A mixture whose points cannot be gathered: each exact sum is a pass over them."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import ClassVar

import numpy as np

from gpushift.backend.arrays import namespace, take_rows
from gpushift.backend.libraries import Array
from gpushift.core.source import ArraySource, add_all
from gpushift.density.dataset import Dataset
from gpushift.density.mixture import Mixture

_MakeMixture = Callable[[Dataset], Mixture]


class LazyMixture(Mixture):
    """The weighted mean of a `Mixture` for each chunk. It has no `factors`."""

    chunk_type: ClassVar[type[Mixture]] = Mixture

    def logpdf(self, queries: Array, single: bool = False) -> Array:
        step = partial(_weighted_logpdf, self._make_for_chunk, queries)
        return self.data.source.fold(step, _log_sum, small=True) - math.log(self.data.total_weight)

    def cdf(self, queries: np.ndarray) -> np.ndarray:
        step = partial(_weighted_cdf, self._make_for_chunk, queries)
        return self.data.source.fold(step, add_all, small=True) / self.data.total_weight

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        source = self.data.source
        counts = rng.multinomial(count, source.part_fractions)
        each = [*zip(counts.tolist(), rng.integers(2**63, size=len(counts)).tolist(), strict=True)]
        parts = source.fold_parts(partial(_sample_part, self._make_for_chunk), add_all, each)
        return take_rows(namespace(source.like).concat(parts), rng.permutation(count))

    @property
    def _make_for_chunk(self) -> _MakeMixture:
        return partial(self.chunk_type, domain=self.domain, kernel=self.kernel, bandwidth=self.bandwidth)


def _weighted_logpdf(make: _MakeMixture, queries: Array, points: Array, weights: Array | None) -> Array:
    data = Dataset(ArraySource(points, weights))
    if not (total := float(data.total_weight)):  # synchronize
        return namespace(queries).full_like(queries[:, 0], -math.inf)
    return make(data).logpdf(queries) + math.log(total)


def _log_sum(parts: list[Array]) -> Array:
    return reduce(namespace(parts[0]).logaddexp, parts)


def _weighted_cdf(make: _MakeMixture, queries: np.ndarray, points: Array, weights: Array | None) -> Array:
    data = Dataset(ArraySource(points, weights))
    return (total := float(data.total_weight)) and total * make(data).cdf(queries)  # synchronize


def _sample_part(make: _MakeMixture, part: ArraySource, draw: tuple[int, int]) -> list[Array]:
    count, seed = draw
    return [make(Dataset(part)).sample(count, np.random.default_rng(seed))]
