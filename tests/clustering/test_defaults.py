"""The bandwidth that `mean_shift` chooses by itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpushift as gs
from gpushift.core.kernels import SHIFT_KERNELS
from tests.clustering.oracles import agreement, blobs, corners


@given(
    unit=st.sampled_from([1e-200, 1e-7, 1, 1e5, 1e200]),
    offset=st.sampled_from([0, -4e3, 1.7e9]),
    axes=st.sampled_from([1, 2, 3, 16]),
    size=st.sampled_from([15, 100, 400]),
    kernel=st.sampled_from(SHIFT_KERNELS),
    seed=st.integers(0, 99),
)
def test_defaults_find_plain_clusters_at_any_scale_and_offset(unit, offset, axes, size, kernel, seed):
    centres = corners(3, axes, 14) if axes > 2 else np.array([[0, 0], [12, 0], [25, 9]])[:, :axes]
    points, truth = blobs([2 * size, size + 1, size], centres, seed=seed)
    found = gs.mean_shift((points + offset) * unit, kernel=kernel)
    assert agreement(found.labels, truth) > 0.99
    assert found.bandwidth == pytest.approx(
        gs.mean_shift(points, kernel=kernel).bandwidth * unit, rel=0.05, abs=0
    )


@pytest.mark.parametrize(
    ("sizes", "centres", "spreads"),
    [
        ([500], [[0, 0]], 1),
        ([300], [0], 1),
        ([70_000, 40], [[0, 0], [10, 0]], 1),
        ([30_000, 40, 30], corners(3, 24, 16), 1),
        ([302, 301, 300], [[0, 0], [7, 0], [300, 0]], 1),
        ([402, 401, 400], [[0, 0], [12, 0], [0, 18]], [0.5, 1, 2.5]),
        (np.arange(136, 100, -1), np.mgrid[:6, :6].reshape(2, -1).T * 10, 1),
    ],
    ids=[
        "one",
        "one on a line",
        "small beside large",
        "the same in 24 axes",
        "nested",
        "unequal widths",
        "many",
    ],
)
def test_defaults_find_every_cluster(sizes, centres, spreads):
    points, truth = blobs(sizes, centres, spreads)
    found = gs.mean_shift(points)
    np.testing.assert_allclose(found.sizes, sizes, atol=1)
    assert agreement(found.labels, truth) > 0.998


def test_defaults_survive_rounding_clutter_and_outliers(rng):
    points, truth = blobs([600, 400], [[0, 0], [14, 0]], 1.5)
    cluttered = np.r_[points, rng.uniform(-40, 50, (250, 2))]
    for spoiled in (
        points.round(),
        (points + 5e6).astype("float32"),
        np.r_[points, [[1e6, 0], [-1e308, 1e308]]],
        cluttered,
    ):
        assert agreement(gs.mean_shift(spoiled).labels[:1000], truth) > 0.995


@pytest.mark.parametrize(
    ("points", "truth"),
    [
        blobs([500] * 3, [[0, 0], [3, 0], [0, 20]], [0.3, 0.3, 2]),
        (blobs([1000] * 2, [[0, 0], [0, 12]])[0] * [10, 1], blobs([1000] * 2, [0, 1])[1]),
    ],
    ids=["tight beside wide", "long and side by side"],
)
def test_defaults_keep_clusters_with_deep_valleys_apart(points, truth):
    assert agreement(gs.mean_shift(points).labels, truth) > 0.98


def test_defaults_find_clusters_in_dense_clutter(rng):
    points, truth = blobs([300, 200], [[0, 0], [9, 0]])
    found = gs.mean_shift(np.r_[points, rng.uniform(-15, 25, (250, 2))])
    assert agreement(found.labels[:500], truth) > 0.98


def test_defaults_find_the_colours_of_a_photograph():
    from skimage.data import coffee

    assert gs.mean_shift(coffee()[::4, ::4]).sizes[1] > 1000


def test_chance_gaps_on_a_line_make_no_clusters(rng):
    counts = [len(gs.mean_shift(rng.random(size)).sizes) for size in [100, 1000] * 6]
    assert counts.count(1) >= 10


@pytest.mark.parametrize(
    ("points", "sizes"),
    [([3.0], [1]), (np.ones((40, 7)), [40]), ([0, 0.1, 0.2, 5, 5.1], [3, 2]), ([1] * 9 + [2] * 8, [9, 8])],
)
def test_tiny_and_constant_data(points, sizes):
    found = gs.mean_shift(points)
    assert found.sizes.tolist() == sizes
    assert 0 < found.bandwidth < 10
