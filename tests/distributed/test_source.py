"""A source gives the same answers from one array as from any blocks of it."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpushift.core.points import as_table
from gpushift.core.source import ArraySource, add_all
from gpushift.distributed.point_blocks import PointBlocks
from gpushift.distributed.source import DaskSource
from tests.distributed.helpers import counted

COUNT = 90


def sum_points(points, weights):
    return (
        np.append(points.sum(0), len(points))
        if weights is None
        else np.append(weights @ points, weights.sum())
    )


@given(
    cuts=st.sets(st.integers(1, COUNT - 1), max_size=5),
    unit=st.sampled_from([None, 1, 1e-200, 1e300]),
    masked=st.sampled_from([0, 40]),
    small=st.booleans(),
)
def test_passes_and_samples_do_not_depend_on_the_blocks(cuts, unit, masked, small):
    rng, chunks = np.random.default_rng(0), (tuple(np.diff([0, *sorted(cuts), COUNT]).tolist()), 2)
    points, weights = rng.normal(size=(COUNT, 2)), unit and rng.integers(0, 4, COUNT) * unit
    given = np.ma.array(points, mask=np.tile(np.arange(COUNT)[:, None] < masked, 2))
    in_memory = ArraySource.from_table(*as_table(given, weights)).rescale_weights()
    lazy = DaskSource(PointBlocks.from_arrays(da.from_array(given, chunks, meta=points[:0]), weights))
    ratios = (np.ones(COUNT) if unit is None else weights / unit) * (np.arange(COUNT) >= masked)
    samples = []
    for source in in_memory, lazy:
        sums = source.fold(sum_points, add_all, small)
        assert_allclose(sums[:2] / sums[2], np.average(points, 0, ratios))
        assert source.total_weight == pytest.approx(sums[2])
        doubled = source.drop_zero_weights().transform(lambda chunk: 2 * chunk, 2)
        assert_array_equal(doubled.gather()[0], 2 * points[ratios > 0])
        assert doubled.is_weighted == (unit is not None)
        samples.append(doubled.sample(10))
    np.testing.assert_equal(*samples)


def test_the_first_pass_also_measures_the_weights(rng):
    lazy, reads = counted(da.from_array(rng.normal(size=(COUNT, 2)), (30, 2)))
    source = DaskSource(PointBlocks.from_arrays(lazy, np.arange(COUNT) % 3))
    assert not reads
    source.fold(sum_points, add_all)
    assert (source.total_weight, source.part_fractions.tolist(), len(reads)) == (90, [1 / 3] * 3, 3)
