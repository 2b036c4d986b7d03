"""Cutting the hierarchy again, and growing markers."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpushift as gs
from tests.segmentation.scenes import assert_well_formed, disc, photo

IMAGE = photo(90, 120)


@given(
    st.sampled_from([{}, {"scale": 0.1}, {"n_regions": 30}]),
    st.sampled_from([1, 30]),
    st.sampled_from([1, 3]),
)
def test_cuts_are_nested_and_one_is_the_result_itself(options, min_size, channels):
    found = gs.segment(IMAGE[..., :channels], min_size=min_size, **options)
    assert_array_equal(found.at(**options or {"scale": 1}).labels, found.labels)
    cuts = [found.at(scale=scale) for scale in (1e-9, 0.01, 0.3, 4, 1e300)]
    cuts += [found.at(n_regions=count) for count in (2, 7, 50)]
    assert [cut.count for cut in cuts[-4:]] == [1, 2, 7, 50]
    for coarse, fine in itertools.pairwise(sorted([found, *cuts], key=lambda cut: cut.count)):
        assert_well_formed(fine.labels, fine.count, min_size)
        assert len(np.unique(fine.labels * 10**5 + coarse.labels)) == fine.count


@pytest.mark.parametrize("scale", [0.25, 4])
def test_a_cut_is_near_to_segmenting_at_that_scale(scale):
    image = photo(200, 250)
    assert gs.segment(image).at(scale=scale).count == pytest.approx(
        gs.segment(image, scale=scale).count, rel=0.35
    )


def test_a_batch_with_a_missing_image_is_cut():
    cut = gs.segment(np.stack([IMAGE * np.nan, IMAGE])).at(n_regions=5)
    assert cut.count.tolist() == [0, 5]
    assert cut.table()["image"].tolist() == [1] * 5


def test_cuts_that_cannot_be_had():
    found = gs.segment(IMAGE, min_size=500)
    with pytest.warns(UserWarning, match="min_size=500") as caught:
        found.at(n_regions=100)
    assert caught[0].filename == __file__
    for options in {}, {"scale": 2, "n_regions": 2}, {"scale": 0}:
        with pytest.raises(ValueError, match="scale"):
            found.at(**options)
    for result in gs.segment_objects(IMAGE), gs.segment(IMAGE, markers=[(1, 1)]):
        with pytest.raises(ValueError, match="no hierarchy"):
            result.at(scale=2)


@pytest.mark.parametrize("form", ["points", "from 1", "from 0", "floats"])
def test_markers_grow_to_the_edge_between_them(rng, form):
    markers = np.zeros((120, 150), np.uint16)
    markers[50, 70], markers[2, 2] = 1, 2
    given = {
        "points": [(50, 70), (2.2, 1.8)],
        "from 1": markers,
        "from 0": markers.astype(int) - 1,
        "floats": markers * 1.0,
    }
    found = gs.segment(rng.normal(0, 1, markers.shape) + 3 * disc(), markers=given[form])
    assert np.mean(found.labels == disc()) > 0.99
    assert found.table()["marker"].tolist() == ([1, 0] if form in ("points", "from 0") else [2, 1])


@given(st.integers(0, 99), st.integers(1, 400))
def test_every_marker_keeps_its_pixels_in_one_connected_region(seed, count):
    markers = np.zeros(IMAGE.shape[:2], int)
    markers.flat[np.random.default_rng(seed).choice(markers.size, count, replace=False)] = (
        np.arange(count) + 1
    )
    markers[40:42, 10:110] = 999
    found = gs.segment(IMAGE, markers=markers)
    assert_well_formed(found.labels, len(np.unique(markers)) - 1)
    assert_array_equal(found.table()["marker"][found.labels[markers > 0]], markers[markers > 0])


def test_scribbles_of_one_number_are_one_region_and_an_island_without_any_is_none():
    signal, markers = np.repeat([0.0, 9, 0, np.nan, 5], 20), np.zeros(100, int)
    markers[[3, 30, 50]] = 7, 2, 7
    assert_array_equal(gs.segment(signal, markers=markers).labels, np.repeat([0, 1, 0, -1, -1], 20))


@pytest.mark.parametrize(
    ("markers", "message"),
    [
        (np.zeros((90, 120)), "no pixel"),
        (np.full((90, 120), 0.5), "whole"),
        (np.ones((90, 120), bool), "ndimage.label"),
        (np.ones((120, 90)), "shape"),
        ([(3, 4), (95, 4)], "marker 1.*outside"),
        ([(3, 4), (3, 4)], "same pixel"),
    ],
)
def test_bad_markers(markers, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gs.segment(IMAGE, markers=markers)


def test_markers_leave_no_room_for_a_scale():
    with pytest.raises(ValueError, match="do not apply"):
        gs.segment(IMAGE, markers=[(1, 1)], n_regions=4)
