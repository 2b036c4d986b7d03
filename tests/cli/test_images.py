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
