"""`mean_shift` without a bandwidth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits, make_circles
from sklearn.metrics import adjusted_rand_score

import gpushift as gs
from gpushift.core.kernels import SHIFT_KERNELS
from tests.backends import CUDA, ONE_PER_PATH, on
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
        (
            [2002, 2001, 2000, 104, 103, 102, 101, 100],
            np.mgrid[:2, :4].reshape(2, -1).T * 60,
            [1] * 3 + [4] * 5,
        ),
        ([302, 301, 300], [[0, 0], [7, 0], [300, 0]], 1),
        ([402, 401, 400], [[0, 0], [12, 0], [0, 18]], [0.5, 1, 2.5]),
        (np.arange(136, 100, -1), np.mgrid[:6, :6].reshape(2, -1).T * 10, 1),
    ],
    ids=[
        "one",
        "one on a line",
        "small beside large",
        "the same in 24 axes",
        "unequal sizes",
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


@pytest.mark.parametrize("axes", [4, 8])
def test_the_arms_of_heavy_tails_are_no_clusters_in_a_sample(rng, axes):
    points = rng.standard_cauchy((150_000, axes))
    assert len(gs.mean_shift(points).sizes) == 1
    points[:60] = rng.normal(200, 1, (60, axes))
    assert gs.mean_shift(points).sizes[1:] == pytest.approx([60], abs=10)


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
    [
        ([3.0], [1]),
        (np.ones((40, 7)), [40]),
        ([0, 0.1, 0.2, 5, 5.1], [3, 2]),
        ([1] * 9 + [2] * 8, [9, 8]),
        ([[1, 5]] * 3 + [[2, 0]] * 2, [3, 2]),
    ],
)
def test_tiny_and_constant_data(points, sizes):
    found = gs.mean_shift(points)
    assert found.sizes.tolist() == sizes
    assert 0 < found.bandwidth < 10


@pytest.mark.parametrize("shape", [(30, 2), (2000, 2), (2000, 40), (40_000, 3), (20_000, 10)], ids=str)
def test_data_with_no_structure_is_one_cluster(shape, rng):
    for draw in (rng.normal, rng.uniform, rng.lognormal):
        assert len(gs.mean_shift(draw(size=shape)).sizes) == 1


def test_counts_are_one_cluster_and_a_spike_of_zeros_is_another(rng):
    assert len(gs.mean_shift(rng.poisson(2, 5000)).sizes) == 1
    assert gs.mean_shift(np.r_[np.zeros(400), rng.normal(10, 1, 500)]).sizes.tolist() == [500, 400]


def test_rings_are_clusters_and_hold_their_centers():
    points, truth = make_circles(1200, noise=0.04, factor=0.5, random_state=0)
    found = gs.mean_shift(points)
    assert agreement(found.labels, truth) == 1
    np.testing.assert_allclose(np.sort(np.hypot(*found.centers.T)), [0.5, 1], atol=0.1)
    np.testing.assert_array_equal(found.memberships(points).argmax(axis=1), found.labels)


def test_digits_and_their_subsets_agree(rng):
    points, truth = load_digits(return_X_y=True)
    whole = gs.mean_shift(points).labels
    assert adjusted_rand_score(truth, whole) > 0.7
    for _ in range(3):
        rows = rng.random(len(points)) < 0.95
        part = gs.mean_shift(points[rows])
        assert 8 <= len(part.sizes) <= 14
        assert adjusted_rand_score(whole[rows], part.labels) > 0.8


@pytest.mark.parametrize("size", [300, 9000])
@pytest.mark.parametrize("decimals", [0, 9])
def test_the_order_of_the_rows_does_not_matter(size, decimals, rng):
    points = (blobs([size] * 2, [[0, 0], [4.5, 0]])[0] * 30).round(decimals)
    order = rng.permutation(len(points))
    found, shuffled = gs.mean_shift(points), gs.mean_shift(points[order])
    np.testing.assert_array_equal(found.labels[order], shuffled.labels)
    np.testing.assert_array_equal(found.centers, shuffled.centers)
    np.testing.assert_array_equal(found.predict(points), found.labels)


def test_weights_act_as_repeats_and_a_heavy_point_is_a_cluster(rng):
    points = np.r_[blobs([200, 100], [[0, 0], [7, 0]], seed=1)[0], [[30, 30], [-30, 30]]]
    counts = np.r_[rng.integers(1, 4, 300), 150, 1]
    weighted, repeated = gs.mean_shift(points, weights=counts), gs.mean_shift(points.repeat(counts, axis=0))
    np.testing.assert_array_equal(weighted.labels.repeat(counts), repeated.labels)
    assert weighted.sizes[2:].tolist() == [1]


@pytest.mark.parametrize("decimals", [0, 9])
def test_columns_in_different_units(decimals, rng):
    truth = np.arange(1500) % 2
    points = np.c_[rng.normal(30 + 40 * truth, 2), rng.normal(5e4, 1.5e4, 1500)].round(decimals)
    found = gs.mean_shift(points)
    assert agreement(found.labels, truth) == 1
    assert found.bandwidth[1] > 100 * found.bandwidth[0]
    assert repr(found).endswith("columns standardized>")


def test_a_sample_grows_until_it_shows_small_clusters(rng):
    points, truth = blobs([20] * 900, rng.normal(0, 3, (900, 16)))
    assert adjusted_rand_score(truth, gs.mean_shift(points).labels) > 0.99


@on(*ONE_PER_PATH, "strict", CUDA[-1])
def test_every_backend_discounts_a_finer_sample(backend, monkeypatch):
    monkeypatch.setattr("gpushift.clustering.default.fit._SAMPLE_SIZES", (400,))
    points = blobs([600, 500], [[0, 0], [6, 0]])[0]
    found, expected = gs.mean_shift(backend.array(points)), gs.mean_shift(points)
    assert np.isfinite(expected.persistence).sum() == 1
    np.testing.assert_allclose(backend.host(found.persistence), expected.persistence, atol=1e-4)


@on(*ONE_PER_PATH, "strict", CUDA[-1])
def test_every_backend_finds_the_same(backend):
    points = blobs([170, 130], [[0, 0], [5, 0]])[0]
    found, expected = gs.mean_shift(backend.array(points)), gs.mean_shift(points)
    np.testing.assert_array_equal(backend.host(found.labels), expected.labels)
    np.testing.assert_allclose(backend.host(found.centers), [[0, 0], [5, 0]], atol=0.4)
    np.testing.assert_allclose(backend.host(found.centers), expected.centers, atol=1e-6)
    np.testing.assert_allclose(backend.host(found.persistence), expected.persistence, atol=1e-4)
    shares = found.memberships(backend.array(points[:9]))
    np.testing.assert_allclose(backend.host(shares), expected.memberships(points[:9]), atol=1e-9)


NESTED = blobs([104, 103, 102, 101, 100], [[0, 0], [5, 0], [50, 0], [50, 9], [300, 0]])


@pytest.mark.parametrize(
    ("count", "sizes"), [(1, [510]), (2, [410, 100]), (3, [207, 203, 100]), (4, [207, 102, 101, 100])]
)
def test_n_clusters_merges_the_least_persistent_first(count, sizes):
    assert gs.mean_shift(NESTED[0], n_clusters=count).sizes.tolist() == sizes


@given(count=st.integers(1, 40), seed=st.integers(0, 9))
def test_n_clusters_is_met_up_to_the_number_of_points(count, seed):
    assert len(gs.mean_shift(blobs([40], [[0, 0]], seed=seed)[0], n_clusters=count).sizes) == count


def test_a_higher_level_finds_more_and_every_cluster_passes_the_threshold():
    points = blobs([150] * 3, [[0, 0], [4.2, 0], [20, 0]])[0]
    found = [gs.mean_shift(points, significance=level) for level in (1e-30, 0.05)]
    assert [len(each.sizes) for each in found] == [2, 3]
    assert all(each.persistence.min() > each.threshold for each in found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 4}, "distinct points is 3"),
        ({"significance": 1}, "below 1"),
        ({"n_clusters": 2, "bandwidth": 1}, "no bandwidth"),
        ({"significance": 0.1, "blurring": True}, "no bandwidth"),
    ],
    ids=str,
)
def test_bad_controls_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gs.mean_shift([1, 2, 3, 3], **options)


def test_persistence_is_shown():
    from matplotlib.figure import Figure

    found, fixed = gs.mean_shift(NESTED[0]), gs.mean_shift([0, 0.1, 5], 1.5)
    bars = [bar.get_height() for bar in found.plot_persistence(Figure().subplots()).patches]
    assert sum(height > found.threshold for height in bars) == 5 < len(bars)
    assert found.persistence.min() in bars
    assert repr(found).startswith("<Clustering: 5 clusters of 10")
    assert repr(fixed) == "<Clustering: 2 clusters of 2, 1 points; epanechnikov bandwidth 1.5>"
    assert fixed.persistence is None
    with pytest.raises(ValueError, match="without a bandwidth"):
        fixed.plot_persistence()
