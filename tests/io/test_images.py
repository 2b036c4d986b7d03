from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile
from PIL import ImageOps
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

from gpushift import io
from tests.io.samples import DATA, GEO, cut, geotiff


@pytest.fixture
def colors(rng):
    return rng.integers(1, 256, (12, 20, 3), np.uint8)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_images_are_upright(tmp_path, colors, orientation, suffix):
    photo = PIL.Image.fromarray(colors)
    photo.getexif()[274] = orientation
    photo.save(path := tmp_path / f"turned.{suffix}", exif=photo.getexif())
    expected = ImageOps.exif_transpose(PIL.Image.open(path) if suffix == "jpg" else photo)
    np.testing.assert_array_equal(io.read_image(path).pixels, expected)


@pytest.mark.parametrize("suffix", ["png", "gif", "tif", "bmp"])
def test_palettes_become_colors(tmp_path, colors, suffix):
    photo = PIL.Image.fromarray(colors).quantize(16)
    photo.save(path := tmp_path / f"palette.{suffix}")
    np.testing.assert_array_equal(io.read_image(path).pixels, photo.convert("RGB"))


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_becomes_colors(tmp_path, suffix):
    PIL.Image.new("CMYK", (8, 8), (0, 255, 255, 55)).save(path := tmp_path / f"ink.{suffix}")
    np.testing.assert_allclose(io.read_image(path).pixels[0, 0], [200, 0, 0], atol=2)


def test_deep_cmyk_and_white_is_zero(tmp_path):
    path = tmp_path / "ink.tif"
    tifffile.imwrite(path, np.full((5, 6, 4), (0, 65535, 65535, 15535), np.uint16), photometric="separated")
    np.testing.assert_allclose(io.read_image(path).pixels[0, 0], [50000, 0, 0], atol=300)
    for dtype in (np.uint8, np.uint16):
        tifffile.imwrite(path, np.zeros((5, 6), dtype), photometric="miniswhite")
        assert io.read_image(path).pixels[0, 0] == np.iinfo(dtype).max


@pytest.mark.parametrize("bands", [1, 3, 4])
def test_16_bit_png_keeps_its_depth(tmp_path, rng, bands):
    import cv2

    pixels = rng.integers(0, 65536, (6, 9, bands), np.uint16)
    cv2.imwrite(path := str(tmp_path / "deep.png"), pixels[..., [2, 1, 0, 3][:bands] if bands > 1 else 0])
    image = io.read_image(path)
    np.testing.assert_array_equal(image.stack[0], pixels)
    assert image.has_alpha == (bands == 4)


def test_planar_bands_and_pages(tmp_path, rng):
    pixels = rng.integers(0, 65536, (2, 6, 8, 9), np.uint16)
    path = tmp_path / "bands.tif"
    tifffile.imwrite(path, pixels, planarconfig="separate", photometric="minisblack", byteorder=">")
    np.testing.assert_array_equal(io.read_image(path).pixels, np.moveaxis(pixels, 1, -1))


def test_bands_marked_blue_green_red_are_reordered(tmp_path, colors):
    path = geotiff(tmp_path / "bgr.tif", colors, photometric="minisblack")
    with rasterio.open(path, "r+") as out:
        out.colorinterp = ColorInterp.blue, ColorInterp.green, ColorInterp.red
    np.testing.assert_array_equal(io.read_image(path).pixels, colors[..., ::-1])


def test_transparent_and_nodata_pixels_are_masked(tmp_path, colors):
    hole = np.ones((1, 12, 20), bool)
    hole[0, 2, 3] = False
    PIL.Image.fromarray(np.dstack([colors, hole[0] * np.uint8(200)])).save(tmp_path / "alpha.png")
    colors[2, 3], colors[5, 5, 0] = 0, 0  # One dark band does not make a pixel missing.
    floats = colors.astype(np.float32)
    paths = [tmp_path / "alpha.png", geotiff(tmp_path / "black.tif", colors, nodata=0)]
    for name, gap, nodata in ("far", -9999, -9999), ("nan", np.nan, None):
        floats[2, 3, 1] = gap
        paths.append(geotiff(tmp_path / f"{name}.tif", floats, nodata=nodata))
    paths.append(geotiff(tmp_path / "mask.tif", colors))
    with rasterio.open(paths[-1], "r+") as out:
        out.write_mask(hole[0])
    for path in paths:
        io.write_image(copy := tmp_path / "copy.tif", io.read_image(path), overwrite=True)
        np.testing.assert_array_equal(io.read_image(path).valid, hole, err_msg=path.name)
        np.testing.assert_array_equal(io.read_image(copy).valid, hole, err_msg=path.name)


def test_map_coordinates_are_kept(tmp_path, colors):
    image = io.read_image(geotiff(tmp_path / "scene.tif", colors))
    io.write_image(tmp_path / "copy.tif", image)
    with rasterio.open(tmp_path / "copy.tif") as copy:
        assert (copy.crs, copy.transform) == (GEO["crs"], GEO["transform"])
    with pytest.warns(UserWarning, match="only a .tif"):
        io.write_image(tmp_path / "copy.png", image)
    points = [GroundControlPoint(0, 0, 5, 6), GroundControlPoint(9, 0, 5, 4), GroundControlPoint(0, 9, 7, 6)]
    image = io.read_image(geotiff(tmp_path / "raw.tif", colors, transform=None, gcps=points))
    io.write_image(tmp_path / "raw copy.tif", image)
    with rasterio.open(tmp_path / "raw copy.tif") as copy:
        assert [(point.x, point.y) for point in copy.gcps[0]] == [(5, 6), (5, 4), (7, 6)]


@pytest.mark.parametrize(
    ("suffix", "dtype", "shape"),
    [
        ("png", "uint8", (5, 7, 4)),
        ("png", "uint16", (5, 7, 2)),
        ("webp", "uint8", (5, 7, 3)),
        ("tif", "uint8", (5, 7, 4)),
        ("tif", "int32", (5, 7)),
        ("pgm", "uint16", (5, 7)),
        ("ppm", "uint8", (5, 7, 3)),
        ("ppm", "uint16", (5, 7, 3)),
        ("nii.gz", "int16", (5, 7)),
        ("npy", "float64", (5, 7, 3)),
    ],
)
def test_written_images_come_back_exactly(tmp_path, rng, suffix, dtype, shape):
    pixels = rng.integers(0, 2**20, shape).astype(dtype)
    io.write_image(path := tmp_path / f"out.{suffix}", pixels)
    image = io.read_image(path)
    np.testing.assert_array_equal(image.pixels, pixels, strict=True)
    assert image.has_alpha == (suffix == "png")
    assert list(tmp_path.iterdir()) == [path]


def test_a_format_that_would_lose_data_is_refused(tmp_path):
    with pytest.raises(io.FileError, match="cannot hold uint16 values"):
        io.write_image(tmp_path / "out.jpg", np.zeros((4, 4), np.uint16))
    with pytest.raises(io.FileError, match="cannot hold 7 bands"):
        io.write_image(tmp_path / "out.png", np.zeros((4, 4, 7), np.uint8))
    assert not list(tmp_path.iterdir())


def test_npy_axes(tmp_path):
    np.save(path := tmp_path / "cube.npy", np.zeros((7, 8, 9)))
    with pytest.raises(io.FileError, match="channel_axis=None"):
        io.read_image(path)
    assert io.read_image(path, channel_axis=0).stack.shape == (1, 8, 9, 7)
    assert io.read_image(path, channel_axis=None).stack.shape == (7, 8, 9, 1)


@pytest.mark.parametrize(
    "name", ["a.jpg", "a.png", "deep.png", "a.webp", "a.gif", "a.tif", "a.npy", "a.ppm", "a.nii"]
)
def test_a_file_cut_short_is_refused(tmp_path, rng, name):
    path = tmp_path / name
    pixels = rng.integers(0, 256, (64, 64, 3)).astype(np.uint16 if "deep" in name else np.uint8)
    PIL.Image.fromarray(pixels).save(path) if "gif" in name else io.write_image(path, pixels)
    cut(path, 2 / 3)
    with pytest.raises(io.FileError, match=f"{name}: .*cut short"):
        io.read_image(path)


def test_a_tiff_cut_between_pages_is_refused(tmp_path, colors):
    page = PIL.Image.fromarray(colors)
    page.save(path := tmp_path / "pages.tif", save_all=True, append_images=[page, page])
    cut(path, 2 / 3)
    with pytest.raises(io.FileError, match="cut short after page 2"):
        io.read_image(path)


def test_too_many_pixels_are_refused_before_reading(tmp_path):
    with rasterio.open(
        tmp_path / "vast.tif", "w", "GTiff", 10**5, 10**5, 1, dtype="uint8", sparse_ok=True, **GEO
    ):
        pass
    PIL.Image.new("L", (8, 8)).save(tmp_path / "vast.jpg")
    small = (tmp_path / "vast.jpg").read_bytes()
    (tmp_path / "vast.jpg").write_bytes(small.replace(b"\x08\0\x08\0\x08", b"\x08\xf0\0\xf0\0", 1))
    for name in ("vast.tif", "vast.jpg"):
        with pytest.raises(io.FileError, match="the limit is 268,435,456"):
            io.read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["zip:a.tif", "s3:a.tif", "a?b#c!d %20é.tif"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, colors, name):
    monkeypatch.chdir(tmp_path)
    io.write_image(name, colors)
    np.testing.assert_array_equal(io.read_image(name).pixels, colors)


@pytest.mark.parametrize(("suffix", "dtype"), [("tif", "u1"), ("png", "u1"), ("png", "u2"), ("jpg", "u1")])
def test_the_profile_and_the_resolution_survive(tmp_path, suffix, dtype):
    image = io.read_image(DATA / "profile.tif")
    io.write_image(path := tmp_path / f"copy.{suffix}", replace(image, pixels=image.pixels.astype(dtype)))
    with PIL.Image.open(DATA / "profile.tif") as original, PIL.Image.open(path) as copy:
        assert copy.info["icc_profile"] == original.info["icc_profile"] == io.read_image(path).icc_profile
        assert copy.info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert io.read_image(path).dpi == (300, 300)


@pytest.mark.parametrize(
    ("content", "pixels"),
    [
        (b"P5\n# a camera\n2 1\n4095\n\x0f\xff\x00\x07", [[4095, 7]]),
        (b"P2\n2 1\n1000\n1000 7\n", [[1000, 7]]),
        (b"P3 1 1 255 1 2 3\n", [[[1, 2, 3]]]),
        (b"P1\n2 1\n0 1\n", [[255, 0]]),
    ],
)
def test_netpbm_values_are_the_files(tmp_path, content, pixels):
    (tmp_path / "a.pnm").write_bytes(content)
    assert io.read_image(tmp_path / "a.pnm").pixels.tolist() == pixels


@pytest.mark.parametrize(("mode", "dtype"), [("RGB", np.uint8), ("RGB;16", np.uint16)])
def test_heic_keeps_its_depth(tmp_path, mode, dtype):
    pillow_heif = pytest.importorskip("pillow_heif")
    top = np.iinfo(dtype).max
    pixels = np.full((32, 64, 3), np.array([0.8, 0.4, 0.2]) * top, dtype)
    pillow_heif.from_bytes(mode, (64, 32), pixels.tobytes()).save(tmp_path / "a.heic", quality=95)
    found = io.read_image(tmp_path / "a.heic").pixels
    assert found.dtype == dtype
    np.testing.assert_allclose(found, pixels, atol=0.02 * top)


def test_premultiplied_colors_are_read_straight(tmp_path):
    pixels = np.full((4, 4, 4), (100, 50, 0, 128), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert io.read_image(tmp_path / "a.tif").pixels[0, 0].tolist() == [199, 100, 0, 128]


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.pdf", b"%PDF-1.7\n", "a PDF document"),
        ("a.dcm", bytes(128) + b"DICM", "a DICOM image"),
        ("a.czi", b"ZISRAWFILE", "a Zeiss CZI image"),
        ("a.nef", b"MM\0*\0\0\0\x08", "raw photo"),
        ("a.svg", b'<?xml version="1.0"?>\n<svg>', "an SVG drawing"),
        ("a.json", b'[{"x": 1}]', "a JSON document"),
        ("a.mat", b"MATLAB 5.0 MAT-file", "a MATLAB file"),
    ],
)
@pytest.mark.parametrize("read", [io.read_image, io.read_table, io.open_video])
def test_a_format_that_is_refused_is_named(tmp_path, name, content, kind, read):
    (tmp_path / name).write_bytes(content + b" " * 200)
    with pytest.raises(io.FileError, match=kind) as refusal:
        read(tmp_path / name)
    assert "damaged" not in refusal.value.args[1]


def test_an_unknown_compression_is_not_called_damage(tmp_path, colors):
    tifffile.imwrite(path := tmp_path / "slide.svs", colors)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["Compression"].overwrite(33005)
    with pytest.raises(io.FileError, match=r"svs: has a compression that .*33005"):
        io.read_image(path)
