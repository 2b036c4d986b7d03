from pathlib import Path

import numpy as np
import pandas
import pyogrio.raw
import pytest
import rasterio
import shapely
import tifffile
from scipy import ndimage

import gpushift as gs
from gpushift import io
from tests.io.samples import DATA, GEO, geotiff
from tests.segmentation.scenes import assert_matches, cells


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


def test_segment_writes_a_geopackage(gpushift, scene):
    gpushift("segment scene.tif -o out")
    about, _, shapes, fields = pyogrio.raw.read("out/regions.gpkg")
    outlines, table = shapely.from_wkb(shapes), pandas.read_csv("out/regions.csv")
    with rasterio.open("scene.tif") as source:
        assert rasterio.CRS.from_user_input(about["crs"]) == source.crs
        assert shapely.total_bounds(outlines).tolist() == list(source.bounds)
    assert about["fields"].tolist() == list(table)
    np.testing.assert_allclose(np.column_stack(fields), table)
    np.testing.assert_allclose(
        [shapely.area(outlines), shapely.length(outlines)], table[["map_area", "map_perimeter"]].T
    )
    assert pandas.read_csv("out/neighbors.csv").values.tolist() == [[0, 1, 40, 1200]]


def test_segment_finds_objects_in_one_channel(gpushift, rng):
    image, truth = cells(rng)
    about = {"axes": "CYX", "Channel": {"Name": ["GFP", "DAPI"]}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite("a.ome.tif", np.stack([9000 - 2 * image, image]), metadata=about)
    result = gpushift("segment a.ome.tif --objects --channel DAPI --diameter 18 -o out --json").results[0]
    assert (result["parameters"]["diameter"], result["parameters"]["polarity"]) == (18, "bright")
    assert_matches(io.read_image("out/labels.tif").pixels, truth)
    table = pandas.read_csv("out/regions.csv")
    assert (table["perimeter_um"] == table["perimeter"] / 2).all()
    assert (table["max_GFP"] == 9000 - 2 * table["min_DAPI"]).all()
    assert gpushift("segment a.ome.tif --objects --channel RFP", 1).refused("RFP", "GFP, DAPI")
    assert "does not apply" in gpushift("segment a.ome.tif --objects --scale 2", 2).err
    assert "needs --objects" in gpushift("segment a.ome.tif --diameter 9", 2).err


def test_segment_grows_markers(gpushift, scene):
    markers = np.zeros((40, 60), np.uint8)
    markers[20, 30], markers[20, 55] = 8, 3
    io.write_image("seeds.png", markers)
    gpushift("segment scene.tif --markers seeds.png -o out")
    assert pandas.read_csv("out/regions.csv")[["marker", "area"]].values.tolist() == [[8, 1360], [3, 960]]
    io.write_image("turned.png", markers.T)
    assert gpushift("segment scene.tif --markers turned.png", 1).refused("turned.png", "60 × 40")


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


def test_blur_premultiplies_transparency(gpushift):
    gpushift(f"blur '{DATA}/logo.png' --radius 3 -o soft.png")
    logo = io.read_image(DATA / "logo.png").pixels.astype(float)
    alpha = ndimage.uniform_filter(logo[..., 3:], (7, 7, 1))
    colors = ndimage.uniform_filter(logo[..., :3] * logo[..., 3:], (7, 7, 1)) / alpha
    np.testing.assert_allclose(io.read_image("soft.png").pixels, np.dstack([colors, alpha]), atol=0.51)
    assert gpushift(f"blur '{DATA}/logo.png' -o soft.jpg", 1).refused("soft.jpg", "transparent")


def test_blur_lets_no_hidden_color_in(gpushift):
    pixels = np.full((8, 16, 4), 200, np.uint8)
    pixels[:, :8] = 9, 99, 0, 0
    io.write_image("logo.png", pixels)
    gpushift("blur logo.png --radius 2 -o soft.png")
    soft = io.read_image("soft.png").pixels
    assert soft[0, 5:11, 3].tolist() == [0, 40, 80, 120, 160, 200]
    assert (soft[soft[..., 3] > 0, :3] == 200).all()


@pytest.mark.parametrize("name", ["hyperstack.tif", "hyperstack.ome.tif"])
def test_blur_keeps_a_hyperstacks_channels_axes_and_voxels(gpushift, name):
    gpushift(f"blur '{DATA / name}' --volume -o soft.tif")
    with tifffile.TiffFile("soft.tif") as soft, tifffile.TiffFile(DATA / name) as original:
        assert (soft.series[0].axes, soft.series[0].kind) == ("ZCYX", original.series[0].kind)
        np.testing.assert_array_equal(soft.asarray(), original.asarray(), strict=True)
    image = io.read_image("soft.tif")
    assert (image.voxel_size, image.voxel_unit) == ((2, 0.5, 0.5), "µm")


def test_volumes_do_not_span_time(gpushift):
    stack = np.zeros((2, 6, 20, 24), np.uint16)
    stack[0], stack[1, :, :, 12:] = 100, 900
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite("a.ome.tif", stack, metadata={"axes": "TZYX", "Channel": {"Name": ["DAPI"]}, **sizes})
    gpushift("blur a.ome.tif --volume -o soft.tif")
    assert (tifffile.imread("soft.tif")[0] == 100).all()
    gpushift("segment a.ome.tif --volume -o out")
    regions = pandas.read_csv("out/regions.csv").sort_values(["t", "mean_DAPI"])
    assert regions[["t", "mean_DAPI", "volume_um3", "z_um"]].values.tolist() == [
        [0, 100, 1440, 5],
        [1, 0, 720, 5],
        [1, 900, 720, 5],
    ]
    labels = io.read_image("out/labels.tif")
    assert (labels.axes, labels.voxel_size, labels.nodata) == ("TZYX", (2, 0.5, 0.5), -1)


def test_a_volume_needs_to_know_which_axis_is_channels(gpushift):
    stack = np.broadcast_to(np.array([1, 9], np.uint8).reshape(2, 1, 1), (5, 2, 8, 9))
    tifffile.imwrite("a.tif", stack)
    assert gpushift("blur a.tif --volume", 1).refused("--channel-axis")
    gpushift("blur a.tif --volume --channel-axis 1 -o soft.tif")
    np.testing.assert_array_equal(io.read_image("soft.tif").pixels, np.moveaxis(stack, 1, -1))


def test_a_nifti_volume_keeps_its_orientation(gpushift, rng):
    nibabel = pytest.importorskip("nibabel")
    affine = np.array([[0, -2, 0, 9], [1, 0, 0, -4], [0, 0, 3, 7], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(voxels := rng.random((8, 9, 7), np.float32), affine), "head.nii.gz")
    gpushift("blur head.nii.gz --volume --sigma 0,1,2")
    gpushift("segment head.nii.gz --volume")
    soft, labels = nibabel.load("results/head-blur.nii.gz"), nibabel.load("results/labels.nii.gz")
    np.testing.assert_allclose(soft.get_fdata(), gs.blur(voxels, (2, 1, 0), ndim=3), atol=1e-6)
    np.testing.assert_allclose([soft.affine, labels.affine], [affine, affine])
    assert (labels.shape, labels.get_data_dtype()) == (voxels.shape, np.int32)


def test_physical_values_survive(gpushift):
    gpushift(f"blur '{DATA}/scaled.tif' -o soft.tif")
    with rasterio.open("soft.tif") as soft:
        assert (soft.descriptions, soft.units) == (("day", "night"), ("C", "C"))
        assert soft.read()[:, 9, 9] * soft.scales + soft.offsets == pytest.approx([26.85, 26.85])
    gpushift("segment soft.tif -o out")
    assert pandas.read_csv("out/regions.csv").loc[0, ["mean_day", "mean_night"]].tolist() == pytest.approx(
        [26.85] * 2
    )


def test_a_valid_result_never_becomes_nodata(gpushift):
    gpushift(f"blur '{DATA}/nodata_zero.tif' --sigma 5 -o soft.tif")
    with rasterio.open("soft.tif") as soft, rasterio.open(DATA / "nodata_zero.tif") as original:
        np.testing.assert_array_equal(soft.read_masks(), original.read_masks())
        assert np.count_nonzero(soft.read_masks() == 0) == 64


def test_a_fourth_band_on_a_map_is_data_unless_the_user_says(gpushift):
    outcome = gpushift(f"segment '{DATA}/four_bands.tif' -o out --json")
    assert (outcome.results[0]["read"]["bands"], outcome.results[0]["read"]["missing_pixels"]) == (4, 0)
    assert "pass --alpha if it is, or --no-alpha" in outcome.err
    assert gpushift(f"blur '{DATA}/four_bands.tif' --alpha --json").results[0]["read"]["bands"] == 3
    assert io.read_image("results/four_bands-blur.tif").has_alpha


def test_the_files_of_a_scene_are_inputs(gpushift, scene):
    Path("bands").mkdir()
    for band in range(2):
        geotiff(f"bands/B{band}.tif", scene[..., band : band + 1])
    assert gpushift("blur bands -o bands/B1.tif --overwrite", 1).refused("is an input")
    gpushift("segment bands -o out")
    assert {"mean_B0", "mean_B1"} <= set(pandas.read_csv("out/regions.csv"))
