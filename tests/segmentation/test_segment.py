import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import color, data, measure

import gpushift as gs
from gpushift.inputs.images import image_layout
from gpushift.ops.components import component_roots
from gpushift.segmentation import coding, fragments, segmenting
from gpushift.segmentation.display import stretch
from gpushift.segmentation.survey import survey
from tests.backends import CUDA, ONE_PER_PATH, on
from tests.emulator.memory import Traffic
from tests.segmentation.scenes import assert_well_formed, disc, photo


def assert_finds(result, truth, share=0.995):
    assert result.count == truth.max() + 1
    assert np.mean(result.labels == truth) >= share


def test_every_backend_gives_the_same(backend):
    image, mask = photo(20, 70), np.indices((20, 70)).sum(axis=0) > 5
    with gs.config(kernels="auto"):
        wanted = gs.segment(image, scale=0.05, mask=mask, spatial_radius=3)
    found = gs.segment(backend.array(image), scale=0.05, mask=mask, spatial_radius=3)
    assert wanted.count > 3
    assert_array_equal(backend.host(found.labels), wanted.labels)
    assert_array_equal(backend.host(found.mean_image()), wanted.mean_image(), strict=True)
    assert_array_equal(backend.host(found.overlay()), wanted.overlay(), strict=True)
    np.testing.assert_equal(found.table(), wanted.table())


@on(*ONE_PER_PATH[1:])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_every_path_gives_the_same_on_a_volume(backend, rng, dtype):
    volume = (3000 + 300 * ndimage.gaussian_filter(rng.normal(size=(7, 18, 9)), 1.5)).astype(dtype)
    wanted, found = (gs.segment(v, ndim=3, n_regions=9) for v in (volume, backend.array(volume)))
    assert_array_equal(backend.host(found.labels), wanted.labels)
    assert_allclose(backend.host(found.overlay()), wanted.overlay(), atol=1)


@on(CUDA[0])
def test_the_card_is_waited_for_a_few_times(backend):
    if backend.driver is None:
        pytest.skip("only the emulator counts waits")
    image, before = backend.array(photo(20, 30)), Traffic.waits
    gs.segment(image, spatial_radius=2)
    assert Traffic.waits - before <= 7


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


def test_a_symmetric_photo_is_not_taken_for_noise():
    image = np.vstack([photo(), photo()[::-1, ::-1]])
    assert gs.segment(image).parameters["color_space"] == "rgb"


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


def test_clean_shapes_are_exact_across_the_walls_of_cells():
    truth = np.zeros((140, 140), int)
    truth[20:65, 63:129], truth[100:130, 30:65] = 1, 2
    assert_finds(gs.segment(np.uint8([[100] * 3, [130] * 3, [200, 30, 30]])[truth]), truth, 1)


@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("sigma", [1, 2, 3, 5])
def test_the_blur_of_an_edge_is_no_region(rng, sigma, noise):
    image = 30 + 200 * ndimage.gaussian_filter(disc() * 1.0, sigma) + rng.normal(0, noise, (120, 150))
    assert_finds(gs.segment(image), disc(), 1 - 0.025 * sigma)


def test_no_wall_of_a_cell_divides_a_flat_background():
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


def test_lab_codes_match_scikit_image(rng):
    rgb = np.concatenate([rng.integers(256, size=(999, 3)), np.tile(np.arange(256), (3, 1)).T]).astype(
        np.uint8
    )
    found = coding.encode(rgb.T, None, coding.Coding(255.0)).T
    assert_allclose(found, color.rgb2lab(rgb) * [2.55, 1, 1] + [0, 128, 128], atol=0.6)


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
    assert areas.max() < 6 * areas.mean()


@pytest.mark.parametrize(("bands", "dtype"), [(3, "uint8"), (7, "uint16"), (7, "float64")])
def test_a_pixel_takes_at_most_100_bytes(bands, dtype):
    image = np.dstack([data.astronaut()] * 3)[..., :bands].astype(dtype)
    mask = np.indices((512, 512))[0] > 5
    gs.segment(image[:50], mask=mask[:50], channel_axis=-1)
    tracemalloc.start()
    gs.segment(image, mask=mask, channel_axis=-1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 100 * mask.size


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


def test_a_small_min_size_keeps_a_speck():
    image = np.zeros((200, 200))
    image[50:53, 70:73] = 1
    assert gs.segment(image, min_size=9).table()["area"].tolist() == [39_991, 9]
    assert gs.segment(image, min_size=10).count == 1


def test_a_ball_in_a_volume(rng):
    ball = ((np.indices((24, 30, 36)) - 13) ** 2).sum(axis=0) < 81
    found = gs.segment(rng.normal(0, 1, ball.shape) + 9 * ball, ndim=3)
    assert_finds(found, ball)
    assert_allclose([found.table()[f"centroid_{axis}"][1] for axis in "zyx"], 13, atol=0.1)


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


def test_the_table_matches_regionprops():
    image = photo(90, 120)
    found = gs.segment(image, n_regions=30)
    table = pd.DataFrame(found.table()).set_index("label")
    for region in measure.regionprops(found.labels + 1, image):
        box = np.subtract(region.bbox, [0, 0, 1, 1])
        assert_allclose(
            table.loc[region.label - 1], [region.area, *region.centroid, *box, *region.intensity_mean]
        )
    means = table[["mean_0", "mean_1", "mean_2"]].to_numpy()
    assert_array_equal(found.mean_image(), np.rint(means)[found.labels])


def test_the_overlay_draws_just_the_borders():
    image = np.uint8([[10, 20, 30], [200, 0, 0]])[np.indices((30, 40))[1] // 25]
    wanted = image.copy()
    wanted[:, 24] = (0, 255, 9)
    assert_array_equal(gs.segment(image).overlay(color=(0, 255, 9)), wanted)


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
def test_stretch_fills_the_range_despite_wild_values(rng, channels):
    image = rng.uniform(30_000, 30_100, (50, 50, channels)).astype(np.float32)
    image[0, :3] = np.array([np.nan, 3e38, -3e38])[:, None]
    shown = stretch(image)
    assert shown.dtype == np.uint8
    assert shown[0, :3].tolist() == [[0] * 3, [255] * 3, [0] * 3]
    assert_allclose(shown[1:, :, 0], (image[1:, :, 0] - 30_000) * 2.55, atol=4)


def test_a_colour_radius_is_in_the_images_units(rng):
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
def test_a_colour_radius_leaves_the_scale_alone(rng, radius):
    image = rng.normal(100, 1, (120, 150)) + 9 * disc()
    assert_finds(gs.segment(image, color_radius=radius), disc(), 0.9)


def test_a_tile_with_its_halo_gives_the_fragments_of_the_whole():
    image = photo(70, 260)
    planes, present = np.moveaxis(image, -1, 0)[:, None], np.ones((1, 70, 260), bool)
    present[..., :5] = False
    request = segmenting.check_request(image_layout(image.shape), 1, None, "auto", "auto", "auto", "auto")
    plan = segmenting.make_plan(request, survey(planes, present), "uint8", int(present.sum()))
    codes = coding.encode(planes, present, plan.coding)
    labels, graph = fragments.find_fragments(codes, present, plan)

    halo = plan.halo[2]
    origin = (0, 0, 128 - halo)
    cues = fragments.pixel_cues(codes[..., 128 - halo : 192 + halo], None, plan, origin)
    tile, count = fragments.label_fragments(
        component_roots(cues.weights, plan.joining._replace(origin=origin)), None
    )
    inner, whole = np.unique(tile[..., halo:-halo]), np.unique(labels[..., 128:192])
    assert_array_equal(
        np.searchsorted(inner, tile[..., halo:-halo]), np.searchsorted(whole, labels[..., 128:192])
    )
    assert_array_equal(fragments.fragment_graph(tile, count, cues).sums[:, inner], graph.sums[:, whole])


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
