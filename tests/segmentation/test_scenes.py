"""The defaults find the known regions of hard scenes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data, metrics

import gpushift as gs
from gpushift.segmentation.despeckle import detect_impulses
from gpushift.segmentation.stats import measure_image
from tests.segmentation.scenes import assert_finds, assert_matches, balls, disc, photo, salted


@pytest.mark.parametrize("value", [np.uint8([9, 200, 30]), np.uint16([30_000]), [-1e30], [True], [0.0] * 7])
def test_a_flat_image_is_one_region(value):
    assert gs.segment(np.tile(value, (70, 130, 1)), channel_axis=-1).count == 1


def test_noise_alone_or_a_ramp_is_one_region(rng):
    assert gs.segment(rng.normal(30_000, 5, (150, 200))).count == 1
    assert gs.segment(rng.normal(128, 10, (150, 200, 3)).astype(np.uint8)).count == 1
    assert gs.segment(np.indices((150, 200))[1] / 200).count == 1


@pytest.mark.parametrize(("channels", "step"), [(1, 8), (1, 40), (3, 15), (7, 25)])
def test_a_faint_16_bit_edge_is_found(rng, channels, step):
    image = rng.normal(30_000, 5, (120, 150, channels))
    image[disc(), -1] += step
    assert_finds(gs.segment(image.astype(np.uint16), channel_axis=-1), disc(), 0.98)


@pytest.mark.parametrize("step", [16, 24, 32, 40, 48, 56])
def test_a_faint_edge_is_found_in_noisy_rgb(rng, step):
    truth = np.indices((120, 150))[1] > 80
    image = rng.normal(100, 8, (120, 150, 3)) + step * truth[..., None]
    assert_finds(gs.segment(image.astype(np.uint8)), truth, 0.99)


def test_a_coast_is_found_under_cloud(rng):
    cloud = ndimage.gaussian_filter(rng.normal(0, 5000, (120, 150)), 3)
    image = rng.normal(9000, 10, (120, 150, 4)) + cloud[..., None] + disc()[..., None] * [-300, 0, 0, 300]
    found = gs.segment(image.astype(np.uint16))
    assert_finds(found, disc(), 0.98)


@pytest.mark.parametrize("side", [30, 36, 48])
def test_a_steep_gradient_is_one_region(side):
    y, x = np.indices((side, side))
    slope = np.clip((x - y / 3) / side * 1.5, 0, 1)
    image, box = np.ones((72, 128, 3)), np.s_[8 : 8 + side, 50 : 50 + side]
    image[box] = np.dstack([1 - slope, slope, 0 * slope])
    assert len(np.unique(gs.segment(image, color_space="bands").labels[box])) == 1


def test_a_crisp_shape_is_found_on_a_gradient():
    y, x = np.indices((200, 260))
    truth = (y - 90) ** 2 + (x - 120) ** 2 < 45**2  # Its mean is nearly the background's.
    assert_finds(gs.segment(x + 40.0 * truth), truth)


@pytest.mark.parametrize("strong", [50_000, -9999, -3.4e38])
def test_a_strong_edge_does_not_hide_a_faint_one(rng, strong):
    image, truth = rng.normal(1000, 5, (120, 150)) + 40 * disc(), disc().astype(int)
    image[100:], truth[100:] = strong, 2
    assert_finds(gs.segment(image.astype(np.float32)), truth)


def test_three_16_bit_bands_keep_their_depth_beside_a_strong_edge(rng):
    image, truth = rng.normal(1000, 5, (120, 150, 3)) + 40 * disc()[..., None], disc().astype(int)
    image[100:], truth[100:] = 60_000, 2
    assert_finds(gs.segment(image.astype(np.uint16)), truth)


def test_a_hot_pixel_does_not_hide_a_faint_edge(rng):
    image = (rng.normal(1000, 5, (120, 150)) + 40 * disc()).astype(np.uint16)
    image[3, 3] = 65535
    assert_finds(gs.segment(image), disc())


@pytest.mark.parametrize("fraction", [0.001, 0.003, 0.01, 0.05, 0.2])
@pytest.mark.parametrize("kind", ["grey", "colour", "faint"])
def test_salt_and_pepper_make_no_regions(rng, kind, fraction):
    truth, noise = disc(300, 300), rng.normal(0, 4, (300, 300))
    if kind == "colour":
        image = np.uint8([[90, 120, 90], [120, 100, 80]])[truth * 1] + noise[..., None]
        image = salted(image.astype(np.uint8), fraction, rng, by_channel=True)
    elif kind == "grey":
        image = salted((80 + 80 * truth + noise).astype(np.uint8), fraction, rng)
    else:
        image = salted((9000 + 30 * truth + noise).astype(np.uint16), fraction, rng, (0, 65535))
    assert_finds(gs.segment(image), truth, 0.99)


def test_salt_and_pepper_spare_a_thin_line_and_the_rims_of_holes(rng):
    image, mask = rng.normal(50, 3, (150, 150)), np.indices((150, 150))[0] % 50 > 9
    image[:, 40:42] += 150
    mask[:, :80] = True
    labels = gs.segment(salted(image, 0.03, rng), mask=mask).labels
    assert_array_equal(labels >= 0, mask)
    assert np.mean(np.bincount(labels[mask])[labels[:, 40:42]] < 300) > 0.8
    assert np.unique(labels[:, 45:]).tolist() == [-1, 0]


@pytest.mark.parametrize("slant", [0, 1])
def test_lines_one_pixel_wide_are_not_taken_for_impulses(rng, slant):
    y, x = np.indices((150, 150))
    lines = (x + slant * y) % 40 == 20
    image = 1000.0 * lines + rng.normal(0, 1, lines.shape)
    assert detect_impulses(measure_image(image[None], None)) is None
    assert detect_impulses(measure_image(200.0 * (lines & (y % 2 == 0))[None], None)) is not None
    assert gs.segment(image).count >= 5


def test_clean_shapes_are_exact_across_the_boundaries_of_cells():
    truth = np.zeros((140, 140), int)
    truth[20:65, 63:129], truth[100:130, 30:65] = 1, 2
    assert_finds(gs.segment(np.uint8([[100] * 3, [130] * 3, [200, 30, 30]])[truth]), truth, 1)


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("sigma", [1, 2, 3, 5])
def test_the_blur_of_an_edge_is_no_region(rng, sigma, noise):
    image = 30 + 200 * ndimage.gaussian_filter(disc() * 1.0, sigma) + rng.normal(0, noise, (120, 150))
    assert_finds(gs.segment(image), disc(), 1 - 0.025 * sigma)


def test_no_boundary_of_a_cell_divides_a_flat_background():
    image = np.zeros((100, 128, 3), np.uint8)
    image[4:48, 50:80], image[52:96, 50:80] = (255, 0, 0), (0, 0, 255)
    image[10:90:3, 20:44, 0] = 255
    labels = gs.segment(image).labels
    flat = ~image.any(axis=2)[:, 63:65].any(axis=1)
    assert_array_equal(labels[flat, 63], labels[flat, 64])


def test_a_thin_line_is_a_region(rng):
    image = rng.normal(50, 3, (100, 100))
    image[:, 40:42] += 150
    assert gs.segment(image).table()["area"].tolist() == [5800, 4000, 200]


@pytest.mark.parametrize("radius", [5, 7, 12])
def test_every_blurred_cell_in_a_crowd_is_found(rng, radius):
    cells = ((np.indices((370, 370)) % 37 - 18) ** 2).sum(axis=0) < radius**2
    image = 300 * ndimage.gaussian_filter(cells * 1.0, 1) + rng.normal(500, 20, cells.shape)
    assert gs.segment(image.astype(np.uint16)).count == 101


def test_the_coins_are_found():
    areas = gs.segment(data.coins()).table()["area"]
    assert np.count_nonzero((areas > 900) & (areas < 3500)) == 24


def test_a_ball_in_a_volume(rng):
    ball = ((np.indices((24, 30, 36)) - 13) ** 2).sum(axis=0) < 81
    found = gs.segment(rng.normal(0, 1, ball.shape) + 9 * ball, ndim=3)
    assert_finds(found, ball)
    assert_allclose([found.table()[f"centroid_{axis}"][1] for axis in "zyx"], 13, atol=0.1)


def test_a_line_one_pixel_wide_outlasts_sparse_salt(rng):
    image = rng.normal(50, 3, (300, 300))
    image[:, 140] += 150
    labels = gs.segment(salted(image, 0.005, rng, (255, 255))).labels
    is_thin = (np.bincount(labels.ravel()) < 320)[labels]
    assert np.mean(is_thin[:, 140]) > 0.85
    assert is_thin.sum() < 320


def test_a_slanted_bar_in_a_volume_has_no_blocks(rng):
    z, _, x = np.indices((24, 64, 160))
    bar = np.abs(x - 30 - 4 * z) < 10
    labels = gs.segment(180 - 160 * bar + rng.normal(0, 2, bar.shape), ndim=3).labels
    assert labels.max() == 2
    assert_array_equal(labels == 2, bar)


def test_spacing_finds_balls_in_a_coarse_stack(rng):
    truth = balls((10, 50, 90), [(20, 25, 22), (20, 25, 66)], 14, (4, 1, 1))
    found = gs.segment(rng.normal(0, 1, truth.shape) + 4 * (truth >= 0), ndim=3, spacing=(2, 0.5, 0.5))
    assert found.parameters["spatial_radius"] == (0, 2, 2)
    assert_matches(found.labels - 1, truth, 0.9)


@pytest.mark.parametrize("kind", ["gray", "gray as RGB", "bands", "RGB with a spacing"])
def test_the_same_pixels_in_a_mosaic_give_the_same_regions(kind):
    rgb = photo(128, 128)
    image = {"gray": rgb[..., :1], "gray as RGB": rgb[..., [0, 0, 0]], "bands": np.dstack([rgb, rgb])}.get(
        kind, rgb
    )
    image = np.pad(image, [(32, 32), (32, 32), (0, 0)])
    options = {"channel_axis": -1, "spacing": 30 if "spacing" in kind else None}
    alone, within = (
        gs.segment(own, **options).labels[:192, :192] for own in (image, np.tile(image, (4, 4, 1)))
    )
    assert alone.max() > 5
    assert len(np.unique(within)) == pytest.approx(alone.max() + 1, rel=0.25)
    assert metrics.adapted_rand_error(alone, within)[0] < 0.2


def test_a_fourth_channel_is_a_band_unless_it_looks_like_transparency():
    rgb = photo(120, 150)
    spaces = [
        gs.segment(np.dstack([rgb, fourth])).parameters["color_space"]
        for fourth in (rgb[::-1, :, 0], np.uint8(255) * disc())
    ]
    assert spaces == ["bands", "rgb"]


def test_a_small_object_in_a_large_photo_is_found(rng):
    image = rng.normal((90, 120, 160), 1, (900, 1200, 3)) + np.linspace(0, 80, 1200)[:, None]
    image[400:409, 590:599] = 250, 30, 30
    assert gs.segment(image.astype(np.uint8)).table()["area"][1:].tolist() == [81]
