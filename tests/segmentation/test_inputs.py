"""Depths, units, missing pixels, batches and bad input."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from skimage import data

import gpushift as gs
from tests.backends import ONE_PER_PATH, on
from tests.segmentation.scenes import assert_finds, disc, photo, salted


@pytest.mark.parametrize("convert", [lambda x: x / 255, lambda x: x.astype(np.uint16) * 257, np.float32])
def test_a_photo_gives_the_same_at_any_depth(convert):
    image = photo(90, 120)
    assert_array_equal(gs.segment(convert(image), scale=0.2).labels, gs.segment(image, scale=0.2).labels)


def test_opaque_alpha_changes_nothing():
    image = photo(90, 120)
    assert_array_equal(gs.segment(np.insert(image, 3, 255, axis=2)).labels, gs.segment(image).labels)


def test_offset_and_unit_do_not_matter():
    image = photo(90, 120)[..., 1].astype(float)
    assert_array_equal(gs.segment(image / 2**20 + 1024).labels, gs.segment(image).labels)


def test_missing_pixels_get_minus_one_and_carry_no_weight(rng):
    image, missing = rng.normal(0, 1, (120, 150)) + 9 * disc(), np.zeros((120, 150), bool)
    missing[:20, :30] = missing[50:55, 70:80] = True
    wanted = gs.segment(image, mask=~missing)
    assert_finds(wanted, np.where(missing, -1, disc()))
    for holed in (np.where(missing, np.nan, image), np.ma.masked_array(image - 9999 * missing, missing)):
        found = gs.segment(holed)
        assert_array_equal(found.labels, wanted.labels)
        np.testing.assert_equal(found.table(), wanted.table())
        assert not found.overlay()[missing].any()
        assert_array_equal(found.mean_image()[missing], np.asarray(holed)[missing])


@on(*ONE_PER_PATH)
def test_an_image_with_nothing_present(backend):
    found = gs.segment(backend.array(np.full((5, 6), np.nan, np.float32)))
    assert found.count == len(found.table()["area"]) == 0
    assert (backend.host(found.labels) == -1).all()
    assert np.isnan(backend.host(found.mean_image())).all()
    assert not backend.host(found.overlay()).any()


def test_a_symmetric_photo_is_not_taken_for_noise():
    image = np.vstack([photo(), photo()[::-1, ::-1]])
    assert gs.segment(image).parameters["color_space"] == "rgb"


def peak_bytes(image, **options):
    tracemalloc.start()
    gs.segment(image, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(("bands", "dtype"), [(3, "uint8"), (7, "uint16"), (7, "float64")])
def test_a_pixel_takes_at_most_100_bytes(bands, dtype):
    image = np.dstack([data.astronaut()] * 3)[..., :bands].astype(dtype)
    mask = np.indices((512, 512))[0] > 5
    gs.segment(image[:50], mask=mask[:50], channel_axis=-1)
    assert peak_bytes(image, mask=mask, channel_axis=-1) <= 100 * mask.size


def test_impulsive_noise_keeps_to_100_bytes_too(rng):
    image = salted(data.astronaut(), 0.05, rng) / 255
    gs.segment(image[:50])
    assert peak_bytes(image) <= 100 * 512**2


def test_a_batch_is_its_images_one_by_one():
    images = np.stack([photo(), photo(80)[40:]])
    found, each = (
        gs.segment(np.moveaxis(images, -1, 1), scale=0.1),
        [gs.segment(x, scale=0.1) for x in images],
    )
    assert found.count.tolist() == [one.count for one in each]
    assert_array_equal(found.labels, [one.labels for one in each])
    assert_array_equal(found.overlay(), [one.overlay() for one in each])
    assert_array_equal(np.moveaxis(found.mean_image(), 1, -1), [one.mean_image() for one in each])
    table = pd.DataFrame(found.table())
    assert_array_equal(table[table.pop("image") == 1], pd.DataFrame(each[1].table()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scale": 0}, "scale must be above 0"),
        ({"scale": 2, "n_regions": 3}, "not both"),
        ({"n_regions": 26}, "n_regions must be at most 25"),
        ({"min_size": "big"}, "min_size must be a finite"),
        ({"color_radius": -1}, "color_radius must be above 0"),
        ({"color_space": "rgb"}, "needs 3 channels"),
        ({"image": np.zeros((0, 5))}, "empty"),
        ({"image": np.zeros((9, 9, 9))}, "channel_axis"),
        ({"image": np.broadcast_to(0, (50_000, 50_000))}, "more than 2,147,483,647 pixels"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        gs.segment(**{"image": np.zeros((5, 5))} | options)
