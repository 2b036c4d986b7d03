"""Large TIFF files and Zarr stores, which go through the commands by tiles."""

import socket
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from numpy.testing import assert_allclose, assert_array_equal

import gpushift as gs
from gpushift import io
from tests.io.samples import file_size_limit, geotiff
from tests.segmentation.scenes import photo

zarr, dask = pytest.importorskip("zarr"), pytest.importorskip("dask")

GEO = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_400_000)}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr("gpushift.io.image.tiled.TILE_PIXELS", 128**2)
    monkeypatch.setattr("gpushift.io.image.windows._BLOCK_SIDE", 64)


@pytest.fixture
def both_ways(gpushift, monkeypatch):
    """Run a command in memory into whole/, and then by tiles into tiled/."""

    def run(line):
        whole = gpushift(f"{line} -o whole --json").results[0]
        monkeypatch.setattr("gpushift.io.image.read._MAX_PIXELS_AT_ONCE", 0)
        tiled = gpushift(f"{line} -o tiled --json").results[0]
        assert tiled["read"].pop("tiles") > 3
        assert (tiled["read"], tiled["parameters"], tiled["warnings"]) == (
            whole["read"],
            whole["parameters"],
            [],
        )

    return run


def save_scene(kind):
    pixels, options = (
        np.moveaxis(photo(300, 270), -1, 0),
        {"tiled": True, "blockxsize": 64, "blockysize": 64, **GEO},
    )
    hole = np.s_[100:150, 120:200]
    if kind == "nodata":
        pixels, options["nodata"] = pixels.astype(np.int16), -9999
        pixels[:, *hole] = -9999
    elif kind == "alpha":
        pixels, options["alpha"] = np.concatenate([pixels, np.full_like(pixels[:1], 255)]), "YES"
        pixels[3, *hole] = 0
    elif kind == "palette strips":
        pixels, options = pixels[:1], GEO
    with rasterio.open(
        "scene.tif", "w", "GTiff", 270, 300, len(pixels), dtype=pixels.dtype, **options
    ) as out:
        out.write(pixels)
        if kind == "mask":
            out.write_mask(pixels[0] > 30)
        elif kind == "palette strips":
            out.write_colormap(1, {value: (value, 255 - value, 9, 255) for value in range(256)})


def assert_same_file(name):
    found, expected = io.read_image(f"tiled/{name}"), io.read_image(f"whole/{name}")
    assert_array_equal(found.pixels, expected.pixels, strict=True)
    assert_array_equal(found.valid, expected.valid)
    assert (found.geo, found.has_alpha) == (expected.geo, expected.has_alpha)


@pytest.mark.parametrize("kind", ["plain", "nodata", "alpha", "mask", "palette strips"])
def test_blur(both_ways, kind):
    save_scene(kind)
    both_ways("blur scene.tif --sigma 3")
    assert_same_file("scene-blur.tif")


def test_ranklets(both_ways):
    save_scene("nodata")
    both_ways("ranklets scene.tif --size 4,8")
    assert_same_file("scene-ranklets.tif")
    assert_same_file("scene-ranklets.png")


@pytest.mark.parametrize("options", ["", "--objects"])
def test_segment(both_ways, options):
    save_scene("alpha")
    both_ways(f"segment scene.tif {options}")
    assert_same_file("labels.tif")
    assert_same_file("overlay.png")
    for name in "regions", "neighbors":
        assert_allclose(
            *(np.loadtxt(f"{way}/{name}.csv", delimiter=",", skiprows=1) for way in ("tiled", "whole"))
        )
    outlines = [shapely.from_wkb(pyogrio.raw.read(f"{way}/regions.gpkg")[2]) for way in ("tiled", "whole")]
    assert len(outlines[0]) > 10
    assert shapely.equals(*outlines).all()


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_gives_stores(gpushift, version, monkeypatch):
    monkeypatch.setattr("gpushift.cli.segment._DRAWN_PIXELS", 100 * 100)
    image = photo(300, 270)
    zarr.create_array("scene.zarr", data=image, chunks=(50, 50, 1), zarr_format=version)
    for command in ("blur", "ranklets", "segment"):
        gpushift(f"{command} scene.zarr")
    assert_array_equal(zarr.open("results/scene-blur.zarr")[...], gs.blur(image, 2), strict=True)
    assert_array_equal(zarr.open("results/scene-ranklets.zarr")[...], gs.ranklets(image, 8), strict=True)
    assert_array_equal(zarr.open("results/labels.zarr")[...], gs.segment(image).labels, strict=True)
    assert io.read_image("results/overlay.png").pixels.shape == (100, 90, 3)


def test_an_ome_image_names_its_axes(gpushift, rng):
    volume = rng.integers(0, 256, (1, 5, 6, 40, 3), np.uint8)
    scales = [{"axes": [{"name": name} for name in "tczyx"], "datasets": [{"path": "0"}, {"path": "1"}]}]
    zarr.create_group("cells.zarr", attributes={"ome": {"multiscales": scales}}).create_array(
        "0", data=volume
    )
    assert gpushift("blur cells.zarr --volume -o soft.zarr --json").results[0]["read"]["bands"] == 5
    assert_array_equal(zarr.open("soft.zarr")[...], gs.blur(volume, 2, ndim=3, channel_axis=1))


def test_formats_convert_both_ways(gpushift):
    io.write_image("small.png", photo())
    gpushift("blur small.png --radius 0 -o small.zarr")
    for name in ("back.png", "back.tif", "back.npy"):
        gpushift(f"blur small.zarr --radius 0 -o {name}")
        assert_array_equal(io.read_image(name).pixels, photo())


def test_a_store_is_replaced_only_on_request_and_never_if_it_holds_an_input(gpushift):
    zarr.create_group("group.zarr").create_array("a", data=photo())
    gpushift("blur group.zarr -o out.zarr")
    assert gpushift("blur group.zarr -o out.zarr", 1).refused("exists already")
    gpushift("blur group.zarr --sigma 5 -o out.zarr --overwrite")
    assert_array_equal(zarr.open("out.zarr")[...], gs.blur(photo(), 5))
    assert gpushift("blur group.zarr/a -o group.zarr --overwrite", 1).refused("is an input")
    assert sorted(path.name for path in Path().iterdir()) == ["group.zarr", "out.zarr"]


def test_bad_stores(gpushift):
    group = zarr.create_group("two.zarr")
    for name in "ab":
        group.create_array(name, data=photo())
    assert gpushift("blur two.zarr", 1).refused("2 images", "two.zarr/a")
    Path("two.zarr/a/c/0/0/0").write_bytes(b"cut")
    assert gpushift("blur two.zarr/a", 1).refused("two.zarr/a", "damaged chunk")
    Path("two.zarr/b/zarr.json").write_text("{")
    assert gpushift("blur two.zarr/b", 1).refused("damaged Zarr store")
    zarr.create_array("vast.zarr", shape=(10**7, 10**7), chunks=(1000, 1000), dtype="u1")
    assert gpushift("blur vast.zarr", 1).refused("the limit is")
    assert not Path("results").exists()


def test_a_tiff_that_is_cut_short(gpushift, monkeypatch):
    monkeypatch.setattr("gpushift.io.image.read._MAX_PIXELS_AT_ONCE", 0)
    save_scene("plain")
    Path("scene.tif").write_bytes(Path("scene.tif").read_bytes()[:150_000])
    assert gpushift("blur scene.tif", 1).refused("scene.tif", "cut short")
    assert not Path("results").exists()


@pytest.mark.parametrize("short_by", [50, 100_000])
def test_a_full_disk_leaves_no_file(tmp_path, rng, short_by):
    io.write_image(tmp_path / "noise.npy", rng.integers(0, 256, (500, 500), np.uint8))
    image = io.open_image(tmp_path / "noise.npy", tiled=True)
    io.write_image(tmp_path / "whole.tif", image)
    limit = (tmp_path / "whole.tif").stat().st_size - short_by
    with file_size_limit(limit), pytest.raises(io.FileError, match="cannot be written"):
        io.write_image(tmp_path / "part.tif", image)
    assert not (tmp_path / "part.tif").exists()


def test_tiles_are_written_in_this_process_under_any_scheduler(tmp_path):
    zarr.create_array(tmp_path / "scene.zarr", data=photo(300, 270), chunks=(50, 50, 3))
    with dask.config.set(scheduler="processes"):
        io.write_image(tmp_path / "copy.tif", io.open_image(tmp_path / "scene.zarr"))
    assert_array_equal(io.read_image(tmp_path / "copy.tif").pixels, photo(300, 270))


def test_only_the_given_scheduler_is_used(gpushift, monkeypatch):
    monkeypatch.setattr("gpushift.cli.scheduler._SECONDS_TO_CONNECT", 0.2)
    zarr.create_array("scene.zarr", data=photo())
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("Dask's own settings were followed")):
        gpushift("blur scene.zarr")
    assert gpushift("blur scene.zarr --scheduler ''", 2).refused("give an address")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert gpushift(f"blur scene.zarr --scheduler {address}", 1).refused("cannot reach", address)


def test_a_cluster_without_workers_is_given_up(gpushift, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("gpushift.cli.scheduler._SECONDS_WITHOUT_WORKERS", 0.5)
    monkeypatch.setattr("gpushift.cli.scheduler._SECONDS_BETWEEN_CHECKS", 0.1)
    zarr.create_array("scene.zarr", data=photo())
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        outcome = gpushift(f"blur scene.zarr -o out.zarr --scheduler {cluster.scheduler_address}", 1)
    assert "has no workers: waiting" in outcome.err
    assert "had no workers for 0.5 s" in outcome.err
    assert not Path("out.zarr").exists()


def test_a_scene_of_one_file_a_band(both_ways):
    for band, pixels in enumerate(np.moveaxis(photo(300, 270), -1, 0)):
        geotiff(f"L8_B{band}.tif", pixels[..., None], nodata=40, tiled=True, blockxsize=64, blockysize=64)
    both_ways("blur L8_B0.tif L8_B1.tif L8_B2.tif --bands")
    assert_same_file("L8-blur.tif")
    assert io.read_image("tiled/L8-blur.tif").band_names == ("B0", "B1", "B2")
