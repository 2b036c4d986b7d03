from pathlib import Path

import numpy as np
import pytest
import rasterio

import gpushift as gs
from gpushift import io
from tests.io.test_images import GEO, geotiff


@pytest.fixture
def scene(tmp_path, rng):
    """Five 16-bit bands: a dark west, a bright east, and a corner without data."""
    pixels = rng.integers(3000, 3020, (40, 60, 5), np.uint16)
    pixels[:, 36:] += 300
    pixels[:8, :10] = 0
    geotiff(tmp_path / "scene.tif", pixels, nodata=0)
    return pixels


def on_the_map(path):
    with rasterio.open(path) as raster:
        assert (raster.crs, raster.transform) == (GEO["crs"], GEO["transform"])
        return np.moveaxis(raster.read(masked=True), 0, -1)


def test_blur_keeps_depth_bands_coordinates_and_nodata(gpushift, scene):
    gpushift("blur scene.tif --sigma 3 -o out --device cpu")
    found, valid = on_the_map("out/scene-blur.tif"), scene[..., 0] > 0
    np.testing.assert_array_equal(~found.mask[..., 0], valid)
    expected = gs.blur(scene, 3, mask=valid, channel_axis=-1)
    np.testing.assert_array_equal(found.data[valid], expected[valid], strict=True)
    assert found.min() >= 3000


def test_blur_keeps_transparency_and_lets_no_hidden_color_in(gpushift):
    pixels = np.full((8, 8, 4), 200, np.uint8)
    pixels[:, :3] = 0
    io.write_image("logo.png", pixels)
    gpushift("blur logo.png --radius 2 -o soft.png")
    np.testing.assert_array_equal(io.read_image("soft.png").pixels, pixels)
    assert gpushift("blur logo.png -o soft.jpg", 1).refused("soft.jpg", "transparent")


def test_blur_keeps_an_arrays_axes_and_takes_volumes(gpushift, rng):
    np.save("cube.npy", cube := rng.random((6, 8, 9), np.float32))
    gpushift("blur cube.npy --channel-axis 0 --sigma 1,2 -o bands.npy")
    np.testing.assert_allclose(np.load("bands.npy"), gs.blur(cube, (1, 2), channel_axis=0), atol=1e-6)
    gpushift("blur cube.npy --channel-axis none --volume -o volume.tif")
    np.testing.assert_allclose(io.read_image("volume.tif").pixels, gs.blur(cube, 2, ndim=3), atol=1e-6)


def test_ranklets_are_bands_on_the_map_and_a_picture(gpushift, scene):
    gpushift("ranklets scene.tif --size 2,4 -o out")
    expected = gs.ranklets(np.ma.masked_equal(scene, 0), [2, 4], channel_axis=-1)
    found = on_the_map("out/scene-ranklets.tif").filled(np.nan)
    np.testing.assert_array_equal(found.reshape(40, 60, 2, 3, 5), expected.transpose(2, 3, 0, 1, 4))
    assert np.isnan(found[0, 0]).all()
    assert io.read_image("out/scene-ranklets.png").pixels.std() > 10


def test_ranklets_to_one_file(gpushift, rng):
    io.write_image("grey.png", grey := rng.integers(0, 256, (9, 12), np.uint8))
    gpushift("ranklets grey.png --size 4 -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), gs.ranklets(grey, 4))
    assert gpushift("ranklets grey.png --size 100000", 1).refused("512")
    assert sorted(path.name for path in Path().iterdir()) == ["grey.png", "out.npy"]


def test_segment_writes_regions_on_the_map(gpushift, scene):
    result = gpushift("segment scene.tif -o out --json").results[0]
    assert (result["found"], result["read"]["missing_pixels"]) == ({"regions": 2}, 80)
    assert isinstance(result["parameters"]["min_size"], int)
    expected = np.where(np.arange(60) < 36, 0, 1) * np.ones((40, 1), int)
    expected[:8, :10] = -1
    labels = on_the_map("out/labels.tif")[..., 0]
    np.testing.assert_array_equal(labels.data, expected)
    np.testing.assert_array_equal(labels.mask, expected < 0)
    east = np.genfromtxt("out/regions.csv", delimiter=",", names=True)[1]
    assert (east["area"], east["map_area"]) == (960, 960 * 900)
    assert (east["map_x"], east["map_y"]) == (5e5 + 48 * 30, 54e5 - 20 * 30)
    assert east["mean_4"] == pytest.approx(scene[:, 36:, 4].mean())
    overlay = io.read_image("out/overlay.png").pixels
    assert overlay[20:, :30].max() < 40 < 200 < overlay[20:, 40:].min()


def test_segment_saves_more_labels_than_16_bits_hold(gpushift, rng):
    np.save("noise.npy", rng.random((270, 270), np.float32))
    gpushift("segment noise.npy --regions 70000 -o out")
    assert len(np.unique(io.read_image("out/labels.tif").pixels)) == 70_000


def test_segment_takes_several_inputs_and_pages(gpushift, scene):
    np.save("pages.npy", np.moveaxis(scene, -1, 0))
    gpushift("segment scene.tif pages.npy --channel-axis none --regions 3 -o out")
    assert io.read_image("out/scene/labels.tif").pixels.shape == (40, 60)
    assert io.read_image("out/pages/labels.tif").pixels.shape == (5, 40, 60)
    assert io.read_image("out/pages/overlay.png").pixels.shape == (80, 180, 3)
    assert np.genfromtxt("out/pages/regions.csv", delimiter=",", names=True)["page"][::3].tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]
