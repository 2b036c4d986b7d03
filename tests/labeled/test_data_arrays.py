"""A DataArray gives what its bare values give with the right axes and mask, and keeps its labels."""

import copy
import pickle

import dask
import numpy as np
import pytest
import rioxarray  # noqa: F401 (it adds `.rio`)
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import gpushift as gs

NODATA = -9999


@pytest.fixture
def scene(rng):
    """Six bands of two fields, with a hole. Rows run south."""
    values = (rng.normal(1000, 5, (6, 40, 50)) + 500 * (np.arange(50) >= 30)).astype(np.int16)
    values[:, 5:9, 10:15] = NODATA
    coords = {"band": list("abcdef"), "y": 4000 - 20.0 * np.arange(40), "x": 500 + 10.0 * np.arange(50)}
    array = xr.DataArray(values, coords, name="reflectance", attrs={"source": "test", "units": "%"})
    return array.rio.write_crs(32633).rio.write_nodata(NODATA)


def assert_same_grid(result, scene):
    assert result.rio.crs == scene.rio.crs
    assert result.rio.transform() == scene.rio.transform()
    assert result.attrs["source"] == "test"


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("a chunked array was computed")


FILTERS = {
    "blur": lambda image, **options: gs.blur(image, (1, 3), **options),
    "box_blur": lambda image, **options: gs.box_blur(image, 2, mode="constant", **options),
    "mean_shift_filter": lambda image, **options: gs.mean_shift_filter(image, 2, 30, **options),
}


@pytest.mark.parametrize("call", FILTERS.values(), ids=FILTERS)
@pytest.mark.parametrize("is_decoded", [False, True])
def test_filters_keep_the_labels_and_the_holes(scene, call, is_decoded):
    valid = scene.values != NODATA
    scene = scene.where(valid).astype("f4") if is_decoded else scene
    expected = scene.copy(data=np.where(valid, call(scene.values, mask=valid, channel_axis=0), scene.values))
    xr.testing.assert_identical(call(scene), expected)
    assert_same_grid(call(scene), scene)
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = call(scene.chunk(x=30).transpose("y", "band", "x"))
    assert lazy.chunks
    xr.testing.assert_allclose(lazy.compute(), expected.transpose("y", "band", "x"))


@pytest.mark.parametrize(
    ("dims", "options", "plain"),
    [
        (("lat", "lon", "time"), {}, (1, 1, 0)),
        (("y", "model", "x"), {}, (1, 0, 1)),
        (("z", "y", "x"), {}, (1, 1, 1)),
        (("z", "y", "x"), {"ndim": 2}, (0, 1, 1)),
        (("depth", "y", "x"), {"ndim": 3}, (1, 1, 1)),
        (("a", "time", "b"), {}, (1, 0, 1)),
        (("a", "b", "wavelength"), {}, (1, 1, 0)),
        (("a", "b", "c2"), {"channel_axis": "a"}, (0, 1, 1)),
        (("time", "y", "x"), {"sigma": {"x": 2, "time": 1}}, (1, 0, 2)),
    ],
)
def test_names_decide_the_axes(rng, dims, options, plain):
    array = xr.DataArray(rng.random((7, 8, 9)), dims=dims)
    assert_allclose(gs.blur(array, **{"sigma": 1} | options), gs.blur(array.values, plain, ndim=3))


def test_a_mask_is_matched_by_name_and_fills_what_it_leaves_out(scene):
    mask = (scene != NODATA).all("band")
    filled = gs.blur(scene, 3, mask=mask.transpose())
    assert_array_equal(filled, gs.blur(scene.values, 3, mask=mask.values, channel_axis=0))
    assert_array_equal(filled, gs.blur(scene, 3, mask=mask.values))
    assert filled.min() > 900
    with pytest.raises(ValueError, match="not on the image's grid"):
        gs.blur(scene, 3, mask=mask[::-1])


def test_no_valid_pixel_becomes_nodata():
    line = xr.DataArray(np.int16([-1, 1, -1, 1, 0, 1]), attrs={"nodata": 0})
    assert_array_equal(gs.box_blur(line, 1) == 0, line == 0)
    assert_array_equal(gs.box_blur(xr.DataArray(np.uint8([241, 241]), attrs={"nodata": -9999}), 1), 241)


def test_new_quantities_have_named_dimensions(scene):
    found = gs.ranklets(scene, [2, 4])
    assert found.dims == ("size", "orientation", "band", "y", "x")
    expected = gs.ranklets(np.ma.masked_equal(scene.values, NODATA), 4, channel_axis=0)
    assert_array_equal(found.sel(size=4, orientation="horizontal"), expected[1])
    assert found.rio.nodata is None
    assert "units" not in found.attrs
    assert_array_equal(gs.ranklets(scene.chunk(x=30), 4), expected)
    positions = gs.mean_shift_filter(scene, 2, 30, return_positions=True)[1]
    assert positions.sel(axis="x")[6, 11] == 11
    likely = gs.back_project(scene[:2], scene[:2, :20, :20].transpose(), 2)
    assert_array_equal(likely, (scene[0] > 0) & (scene[0] < 1200))
    for result in (found, positions.transpose("axis", ...), likely):
        assert_same_grid(result, scene)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_regions_are_on_the_map(scene, tmp_path, is_lazy):
    found = gs.segment(scene.chunk(x=30) if is_lazy else scene).at(n_regions=2)
    assert bool(found.labels.chunks) == is_lazy
    gs.save(found, tmp_path / "regions.npz")
    for regions in (
        found,
        gs.load(tmp_path / "regions.npz"),
        pickle.loads(pickle.dumps(found)),
        copy.copy(found),
    ):
        assert_array_equal(regions.labels, np.where(scene[0] == NODATA, -1, scene[0] > 1200))
        table = {name: column[1] for name, column in regions.table().items()}
        assert (table["area"], table["centroid_x"], table["centroid_y"]) == (200 * 800, 895, 3610)
        assert table["mean_c"] == pytest.approx(scene.sel(band="c")[:, 30:].mean())
        assert regions.polygons()[1].bounds == (795, 3210, 995, 4010)
        assert regions.mean_image().rio.nodata == NODATA
        for image in (regions.labels, regions.mean_image(), regions.overlay().transpose("rgb", ...)):
            assert_same_grid(image, scene)


def test_dimensions_in_any_order_and_uneven_coordinates(scene):
    turned = gs.segment(scene.rename(x="lon", y="lat").transpose("lon", "band", "lat"), n_regions=2)
    assert turned.labels.dims == ("lon", "lat")
    assert turned.table()["centroid_lon"][1] == 895
    assert turned.polygons()[1].bounds == (795, 3210, 995, 4010)
    seeds = xr.zeros_like(scene[0].T)
    seeds[0, 0], seeds[45, 0] = 7, 9
    assert_array_equal(gs.segment(scene, markers=seeds).table()["marker"], [7, 9])
    with pytest.warns(UserWarning, match="'x' is not evenly spaced") as caught:
        assert gs.segment(scene.assign_coords(x=scene.x**2), n_regions=2).table()["area"][1] == 800
    assert caught[0].filename == __file__


def test_objects_in_a_stack_are_measured_in_its_units(rng):
    z, y, x = np.ogrid[:16, :48, :48]
    ball = (2 * (z - 8)) ** 2 + (0.5 * (y - 24)) ** 2 + (0.5 * (x - 24)) ** 2 < 8**2
    values = rng.normal(100, 2, (2, 16, 48, 48)) + np.array([0, 100])[:, None, None, None] * ball
    coords = {"c": ["actin", "DAPI"], "z": 2.0 * z.ravel(), "y": 0.5 * y.ravel(), "x": 0.5 * x.ravel()}
    table = gs.segment_objects(xr.DataArray(values, coords), 16, channel="DAPI").table()
    assert_allclose(table["area"], [4 / 3 * np.pi * 8**3], rtol=0.15)
    assert_allclose([table["centroid_z"][0], table["mean_DAPI"][0]], [16, 200], rtol=0.05)


def test_pixels_are_clustered(scene):
    found = gs.mean_shift(scene, 100)
    assert_array_equal(found.labels, np.where(scene[0] == NODATA, -1, scene[0] > 1200))
    assert_same_grid(found.labels, scene)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(found)).labels, found.labels)
    assert_array_equal(found.predict(scene.transpose()), found.labels.T)
    tilted = scene + xr.DataArray([0, 0, 0, 0, 0, 500], dims="band") * (scene.y > 3500)
    bands = gs.mean_shift(tilted[:, 10:], 100)
    assert_array_equal(bands.predict(tilted[::-1, 10:]), bands.labels)
    assert found.memberships(scene[:, :3]).dims == ("y", "x", "cluster")
    assert_array_equal(found.predict(np.full((1, 6), 1500)), [1])


def test_missing_values_are_left_out_of_a_density(scene):
    values = scene[0].stack(pixel=["y", "x"])
    expected = gs.kde(values.values[values.values != NODATA], 20, shape=50, bounds=(900, 1600)).values
    for given in (values, values.chunk(pixel=900)):
        found = gs.kde(given, 20, shape=50, bounds=(900, 1600))
        assert found.columns == ["reflectance"]
        assert_allclose(found.values, expected, atol=1e-2 * expected.max())


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda a: gs.blur(a, {"q": 1}), "no dimension 'q'"),
        (lambda a: gs.segment(a.rename(band="thing")), "pass channel_axis='thing'"),
        (lambda a: gs.blur(a, 1, mask=np.ones((3, 3))), "mask has shape"),
    ],
)
def test_what_is_unclear_is_refused(scene, call, complaint):
    with pytest.raises(ValueError, match=complaint):
        call(scene)
