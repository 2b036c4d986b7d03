"""`scale`, `n_regions`, `min_size` and the radii."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, measure

import gpushift as gs
from tests.segmentation.scenes import assert_finds, assert_well_formed, disc, photo


@given(
    st.lists(st.integers(1, 70), min_size=1, max_size=2),
    st.integers(1, 300),
    st.sampled_from([0.001, 0.1, 1]),
    st.integers(0, 99),
)
def test_regions_are_connected_sorted_and_large_enough(shape, min_size, scale, seed):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), seed % 3)
    found = gs.segment(image, min_size=min_size, scale=scale)
    assert found.labels.min() == 0
    assert_well_formed(found.labels, found.count, min(min_size, image.size))


def test_scale_orders_the_counts():
    counts = [gs.segment(photo(120, 150), scale=scale).count for scale in (0.01, 0.1, 1, 1e9)]
    assert counts[0] > counts[1] > counts[2] > counts[3] == 1


@pytest.mark.parametrize("count", [1, 2, 37, 2000])
@pytest.mark.parametrize("flat", [False, True])
def test_n_regions_is_exact(count, flat):
    found = gs.segment(photo(120, 150) * (not flat), n_regions=count)
    assert found.count == count
    assert_well_formed(found.labels, count)


def test_two_regions_are_not_a_speck_and_the_rest(rng):
    image = rng.normal(0, 1, (120, 150)) + 3 * disc()
    image[5:9, 5:9] = 20
    assert np.mean(gs.segment(image, n_regions=2).labels == disc()) > 0.98


def test_superpixels_are_of_like_size():
    areas = gs.segment(data.camera()[:200, :300], n_regions=300).table()["area"]
    assert areas.max() < 4 * areas.mean()
    assert areas.std() < 0.6 * areas.mean()


@pytest.mark.parametrize("noise", [0, 3])
def test_superpixels_are_round_where_the_image_is_flat(rng, noise):
    image = np.uint8([[60, 120, 180], [180, 120, 60]])[disc(300, 400) * 1] + rng.normal(
        0, noise, (300, 400, 3)
    )
    labels = gs.segment(image.astype(np.uint8), n_regions=300).labels
    inside, outside = (np.bincount(labels[side], minlength=300) for side in (disc(300, 400), ~disc(300, 400)))
    assert np.minimum(inside, outside).sum() < 10
    # A block fills its box, and a hexagon three quarters of it.
    shapes = measure.regionprops_table(labels + 1, properties=("extent", "solidity", "eccentricity"))
    assert 0.65 < np.median(shapes["extent"]) < 0.85
    assert np.median(shapes["solidity"]) > 0.9
    assert np.median(shapes["eccentricity"]) < 0.5


def test_more_than_65535_regions(rng):
    found = gs.segment(rng.random((300, 300)), n_regions=70_000, spatial_radius=1)
    assert_well_formed(found.labels, 70_000)


def test_n_regions_and_min_size_hold_together():
    assert_well_formed(gs.segment(photo(120, 150), n_regions=20, min_size=200).labels, 20, 200)


def test_n_regions_that_cannot_be_had_warns():
    with pytest.warns(UserWarning, match="min_size=1000") as caught:
        assert_well_formed(
            (found := gs.segment(photo(), n_regions=9, min_size=1000)).labels, found.count, 1000
        )
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="islands"):
        assert gs.segment([1.0, np.nan, 1.0], n_regions=1).count == 2


def test_min_size_above_the_image_gives_one_region():
    assert gs.segment(photo(), min_size=10**9).count == 1


def test_a_min_size_of_one_keeps_impulses(rng):
    stars = np.zeros((90, 90))
    stars[4::9, 4::9] = 1
    assert gs.segment(stars, min_size=1, scale=0.01).count == 101
    assert gs.segment(stars, scale=0.01).count == 1


def test_a_small_min_size_keeps_a_speck():
    image = np.zeros((200, 200))
    image[50:53, 70:73] = 1
    assert gs.segment(image, min_size=9).table()["area"].tolist() == [39_991, 9]
    assert gs.segment(image, min_size=10).count == 1


def test_a_color_radius_is_in_the_images_units(rng):
    image = rng.normal(30_000, 5, (120, 150)) + 40 * disc()
    found = gs.segment(image, color_radius=3, spatial_radius=4.5, min_size=30)
    assert_finds(found, disc())
    assert found.parameters == {
        "min_size": 30,
        "spatial_radius": (4.5, 4.5),
        "color_space": "bands",
        "color_radius": pytest.approx((3,)),
    }


@pytest.mark.parametrize("radius", [0.01, 1000])
def test_a_color_radius_leaves_the_scale_alone(rng, radius):
    image = rng.normal(100, 1, (120, 150)) + 9 * disc()
    assert_finds(gs.segment(image, color_radius=radius), disc(), 0.9)


def test_compactness_runs_from_content_to_regular_cells():
    spreads = [
        gs.segment(photo(120, 150), n_regions=100, compactness=c).table()["area"].std() / 180
        for c in (0, 0.2, 0.5, 1)
    ]
    assert spreads == sorted(spreads, reverse=True)
    assert spreads[0] > 1 > 0.25 > spreads[-1]


def test_compactness_with_a_scale_keeps_its_count():
    free, even = (gs.segment(photo(120, 150), scale=0.1, compactness=c) for c in ("auto", 0.9))
    assert free.count == even.count
    assert even.table()["area"].std() < free.table()["area"].std() / 2


@pytest.mark.parametrize("color_space", ["auto", "rgb"])
def test_a_min_size_of_one_on_noise_takes_little_memory(rng, color_space):
    image = rng.integers(0, 256, (300, 300, 3), np.uint8)
    gs.segment(image[:30], min_size=1, color_space=color_space)
    tracemalloc.start()
    gs.segment(image, min_size=1, color_space=color_space)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * 300**2
