"""What GDAL reads: other formats, scenes, metadata, and never the network."""

import socket
import threading
from contextlib import suppress

import numpy as np
import PIL.Image
import pytest
import rasterio
import rasterio.shutil
from hypothesis import given
from hypothesis import strategies as st
from rasterio.vrt import WarpedVRT
from scipy.io import netcdf_file

from gpushift import io
from tests.io.samples import DATA, GEO, cut, geotiff


@pytest.fixture
def bands(rng):
    return rng.integers(1, 9000, (12, 20, 5), np.uint16)


def make_vrt(*sources, nodata=()):
    def band(number, source):
        marked = f"<NoDataValue>{nodata[number - 1]}</NoDataValue>" if nodata else ""
        name = source if "<" in source else f'<SourceFilename relativeToVRT="1">{source}</SourceFilename>'
        content = f"{marked}<SimpleSource>{name}</SimpleSource>"
        return f'<VRTRasterBand dataType="UInt16" band="{number}">{content}</VRTRasterBand>'

    listed = "".join(band(*each) for each in enumerate(sources, 1))
    return f'<VRTDataset rasterXSize="20" rasterYSize="12">{listed}</VRTDataset>'


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.vrt", "VRT", {}),
        ("a.dat", "ENVI", {}),
        ("a.bil", "EHdr", {}),
        ("a.img", "HFA", {}),
        ("a.nc", "netCDF", {}),
        ("a.jp2", "JP2OpenJPEG", {"reversible": True, "quality": 100}),
    ],
)
def test_gdal_formats(tmp_path, bands, name, driver, options):
    rasterio.shutil.copy(geotiff(tmp_path / "source.tif", bands), tmp_path / name, driver=driver, **options)
    image = io.read_image(tmp_path / name)
    np.testing.assert_array_equal(image.pixels, bands)
    assert image.geo["transform"].almost_equals(GEO["transform"])
    with pytest.raises(io.FileError, match="cut short"):
        io.read_image(cut(tmp_path / name, 0.5))


def test_a_warped_vrt(tmp_path, bands):
    with rasterio.open(geotiff(tmp_path / "source.tif", bands)) as source, WarpedVRT(source) as warped:
        rasterio.shutil.copy(warped, tmp_path / "a.vrt", driver="VRT")
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.vrt").pixels, bands)


def test_envi_by_its_header_and_cut_short(tmp_path, bands):
    path = geotiff(tmp_path / "cube.bsq", bands, "ENVI")
    np.testing.assert_array_equal(io.read_image(tmp_path / "cube.hdr").pixels, bands)
    with pytest.raises(io.FileError, match="cut short"):
        io.read_image(cut(path, 0.9))


def test_a_photo_with_a_world_file_is_on_the_map(tmp_path):
    PIL.Image.new("RGB", (8, 8)).save(tmp_path / "map.png")
    (tmp_path / "map.pgw").write_text("30\n0\n0\n-30\n500015\n5399985\n")
    assert io.read_image(tmp_path / "map.png").geo["transform"] == GEO["transform"]


def test_each_band_may_have_its_own_nodata(tmp_path, bands):
    bands[1, 2, 0], bands[3, 4, 0] = 9998, 9999
    geotiff(tmp_path / "a.tif", bands)
    (tmp_path / "a.vrt").write_text(make_vrt("a.tif", "a.tif", nodata=(9998, 9999)))
    assert np.argwhere(~io.read_image(tmp_path / "a.vrt").valid[0]).tolist() == [[1, 2], [3, 4]]


def test_a_scene_of_one_file_a_band(tmp_path, bands):
    bands[1, 2, 1] = 0
    paths = [geotiff(tmp_path / f"L8_B{n}.TIF", bands[..., [k]], nodata=0) for k, n in enumerate((2, 3, 10))]
    for source in paths, tmp_path:
        image = io.read_image(source)
        np.testing.assert_array_equal(image.pixels, bands[..., :3])
        assert (image.band_names, image.geo, image.missing_pixels) == (("B2", "B3", "B10"), GEO, 1)
    geotiff(tmp_path / "L8_B8.TIF", bands[..., :1].repeat(2, 0))
    with pytest.raises(io.FileError, match=r"B8.TIF: has 20 x 24 pixels, but .*B2.TIF has 20 x 12"):
        io.read_image(tmp_path)
    geotiff(tmp_path / "L8_B8.TIF", bands[..., :1], transform=rasterio.Affine(30, 0, 500_030, 0, -30, 54e5))
    with pytest.raises(io.FileError, match=r"B8.TIF: does not lie on the same map grid"):
        io.read_image(tmp_path)


def test_a_folder_that_is_not_on_a_map_is_no_scene(tmp_path):
    for number in range(2):
        io.write_image(tmp_path / f"slice{number}.tif", np.zeros((4, 4), np.uint8))
    with pytest.raises(io.FileError, match="not one scene"):
        io.read_image(tmp_path)


def test_tags_survive_and_statistics_do_not(tmp_path, bands):
    with rasterio.open(geotiff(tmp_path / "a.tif", bands), "r+") as out:
        out.update_tags(AREA_OR_POINT="Point", SENSOR="OLI")
        out.update_tags(2, wavelength="0.56", STATISTICS_MEAN="5")
    io.write_image(tmp_path / "b.tif", io.read_image(tmp_path / "a.tif"))
    with rasterio.open(tmp_path / "a.tif") as original, rasterio.open(tmp_path / "b.tif") as copy:
        assert (copy.tags(), copy.transform) == (original.tags(), original.transform)
        assert copy.tags(2) == {"wavelength": "0.56"}


def test_a_format_without_a_scale_says_so(tmp_path):
    with pytest.warns(UserWarning, match="scale and offset"):
        io.write_image(tmp_path / "a.npy", io.read_image(DATA / "scaled.tif"))


def test_real_transparency_on_a_map_stays_transparency(tmp_path, rng):
    pixels = rng.integers(1, 255, (12, 20, 4), np.uint8)
    pixels[:, :12, 3], pixels[:, 14:, 3] = 0, 255
    image = io.read_image(geotiff(tmp_path / "a.tif", pixels))
    assert (image.has_alpha, image.missing_pixels) == (True, 144)
    assert not io.read_image(tmp_path / "a.tif", alpha=False).has_alpha


@given(dtype=st.sampled_from(["u1", "i2", "f4", "f8"]), nodata=st.sampled_from([0, 7, 255]))
def test_new_colors_never_read_as_nodata(tmp_path_factory, dtype, nodata):
    image = io.Image(np.array([[nodata, 3, 100]], dtype), nodata=nodata, geo=GEO)
    result = image.with_colors(np.full((1, 1, 3, 1), nodata, dtype))
    np.testing.assert_allclose(result.pixels, nodata, atol=1 if dtype[0] != "f" else 1e-3)
    io.write_image(path := tmp_path_factory.mktemp("raster") / "a.tif", result)
    with rasterio.open(path) as written:
        assert written.read_masks(1).tolist() == [[0, 255, 255]]


@pytest.fixture
def server():
    """The URL of a server of the test's own, which must see no connection."""
    calls = []

    def serve():
        with suppress(OSError):
            while True:
                calls.append(listener.accept()[0].close())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    assert not calls


TILE_SERVICE = """<GDAL_WMS><Service name="TMS"><ServerUrl>URL/${z}/${x}/${y}.png</ServerUrl></Service>
<DataWindow><UpperLeftX>0</UpperLeftX><UpperLeftY>1</UpperLeftY><LowerRightX>1</LowerRightX>
<LowerRightY>0</LowerRightY><TileLevel>0</TileLevel></DataWindow></GDAL_WMS>"""
REMOTE = make_vrt("/vsicurl/URL/a.tif")
OVERVIEWS = """<PAMDataset><Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">/vsicurl/URL/a</MDI>
</Metadata></PAMDataset>"""


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("a.vrt", {"a.vrt": REMOTE}),
        ("a.vrt", {"a.vrt": make_vrt("URL/a.tif")}),
        ("a.vrt", {"a.vrt": make_vrt("<sourcefilename>/vsicurl/URL/a.tif</sourcefilename>")}),
        ("a.vrt", {"a.vrt": make_vrt('NETCDF:"URL/a.nc":x')}),
        ("a.vrt", {"a.vrt": make_vrt("b.vrt"), "b.vrt": REMOTE}),
        ("a.vrt", {"a.vrt": make_vrt("b.xml"), "b.xml": TILE_SERVICE}),
        ("a.xml", {"a.xml": TILE_SERVICE}),
        ("b.tif", {"b.tif": REMOTE}),
        ("a.tif", {"a.tif.msk": REMOTE}),
        ("a.tif", {"a.tif.ovr": TILE_SERVICE}),
        ("a.tif", {"a.tif.aux.xml": OVERVIEWS}),
    ],
)
def test_no_raster_opens_the_network(tmp_path, bands, server, name, files):
    geotiff(tmp_path / "a.tif", bands)
    for each, text in files.items():
        (tmp_path / each).write_text(text.replace("URL", server))
    with pytest.raises(io.FileError, match=r"local file|XML"):
        io.read_image(tmp_path / name)


def test_no_playlist_opens_the_network(tmp_path, server):
    (tmp_path / "a.m3u8").write_text(
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{server}/a.ts\n#EXT-X-ENDLIST\n"
    )
    with pytest.raises(io.FileError):
        list(io.open_video(tmp_path / "a.m3u8"))


@pytest.mark.parametrize(
    ("source", "cause"), [("gone.tif", "gone.tif, which is not a local file"), ("a.vrt", "itself")]
)
def test_a_vrt_with_a_bad_source_is_refused(tmp_path, source, cause):
    (tmp_path / "a.vrt").write_text(make_vrt(source))
    with pytest.raises(io.FileError, match=cause):
        io.read_image(tmp_path / "a.vrt")


def test_the_variables_of_a_netcdf_file_are_bands(tmp_path):
    with netcdf_file(tmp_path / "a.nc", "w") as file:
        for name, length in ("y", 3), ("x", 4):
            file.createDimension(name, length)
        for name, value in ("rain", 7), ("snow", 9):
            file.createVariable(name, "h", ("y", "x"))[:] = value
    image = io.read_image(tmp_path / "a.nc")
    assert (image.band_names, image.pixels[0, 0].tolist()) == (("rain", "snow"), [7, 9])
