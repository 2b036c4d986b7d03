"""Parquet folders and Zarr stores, which go through the commands a part at a time."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpushift import io

zarr, pd, xr = map(pytest.importorskip, ("zarr", "pandas", "xarray"))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::zarr.errors.ZarrUserWarning")


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    for module in ("parquet_parts", "zarr_parts"):
        monkeypatch.setattr(f"gpushift.io.table.{module}.PART_VALUES", 300)
    monkeypatch.setattr("gpushift.cli.labels._LABELS_AT_ONCE", 250)


@pytest.fixture
def frame(rng):
    """Two groups, with one missing cell and one whole part missing."""
    groups = rng.random(1200) < 0.3
    columns = {"id": np.arange(1200), "name": "=a", "x": rng.normal(9 * groups), "y": rng.normal(size=1200)}
    frame = pd.DataFrame(columns | {"z": rng.integers(1, 5, 1200)})
    frame.loc[[7, *range(300, 400)], "x"] = np.nan
    return frame


def save(frame, kind):
    if kind == "parquet":  # Part 10 must come after part 9.
        for k in range(12):
            (folder := Path(f"points/year={2000 + k // 6}")).mkdir(parents=True, exist_ok=True)
            frame[100 * k : 100 * k + 100].to_parquet(folder / f"part.{k}.parquet", index=False)
        Path("points/_SUCCESS").touch()
        return
    encoding = {name: {"chunks": 100} for name in frame} | {"x": {"chunks": 100, "_FillValue": -9999.0}}
    data = xr.Dataset({name: ("row", np.array(list(frame[name]))) for name in frame})
    data.to_zarr("points", zarr_format=int(kind[-1]), encoding=encoding)


@pytest.mark.parametrize("kind", ["parquet", "zarr 2", "zarr 3"])
def test_parts_give_the_whole_tables_result(gpushift, frame, kind):
    save(frame, kind)
    frame.to_parquet("whole.parquet")
    for command in ("cluster --bandwidth 3", "density --bandwidth 0.5 --grid csv --shape 60"):
        whole, parts = (
            gpushift(f"{command} {source} --weights z -o {source[:5]}-out --json").results[0]
            for source in ("whole.parquet", "points")
        )
        assert parts["read"].pop("parts") == 11
        assert (parts["read"], parts["warnings"]) == (whole["read"], whole["warnings"])
        assert parts["left_out"]["columns"].items() >= {"id": "counts the rows", "name": "text"}.items()
    for name in ("labels.csv", "centers.csv", "grid.csv"):
        expected, found = (pd.read_csv(f"{folder}-out/{name}") for folder in ("whole", "point"))
        pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-3)


def test_a_bare_array_and_a_large_file(gpushift, frame, monkeypatch):
    zarr.create_array("points.zarr", data=frame[["x", "y"]].to_numpy("f4"), chunks=(70, 1))
    frame.to_parquet("large.parquet", row_group_size=100)
    monkeypatch.setattr("gpushift.cli.inputs._MAX_PARQUET_BYTES_AT_ONCE", 0)
    for source, column in (("points.zarr", "1"), ("large.parquet", "X")):
        found = gpushift(f"cluster {source} --columns {column} --standardize --overwrite --json").results[0]
        assert found["read"]["parts"] > 5
        labels = pd.read_csv("results/labels.csv")
        assert_array_equal(labels.label, np.where(frame.x.isna(), -1, frame.x > 4.5))
        assert_allclose(labels.get("y", labels.iloc[:, -1]), frame.y, rtol=1e-6)


def test_the_automatic_choices_and_the_globe_work_on_parts(gpushift, rng, monkeypatch):
    monkeypatch.setattr("gpushift.io.table.zarr_parts.PART_VALUES", 20_000)
    zarr.create_array("places.zarr", data=rng.normal([50, 8], 0.3, (30_000, 2)), chunks=(10_000, 2))
    for options in ("", "--metric haversine"):
        gpushift(f"density places.zarr {options} --overwrite")
        assert_allclose(pd.read_csv("results/modes.csv").iloc[:, :2], [[50, 8]], atol=0.1)
    gpushift("cluster places.zarr --metric haversine --bandwidth 150")
    assert_allclose(pd.read_csv("results/centers.csv").iloc[:, 1:3], [[50, 8]], atol=0.1)


def test_faults_are_named(gpushift, frame):
    Path("empty").mkdir()
    assert gpushift("density empty", 1).refused("neither Parquet files nor a Zarr store")
    zarr.create_array("cube.zarr", data=np.zeros((4, 4, 4)))
    assert gpushift("density cube.zarr", 1).refused("not a table of points")
    frame.loc[1150, "z"] = -1
    save(frame, "parquet")
    assert gpushift("density points --weights z", 1).refused("row 1,151 is negative")
    assert gpushift("density points --columns name", 1).refused("'name' does not hold numbers")
    assert gpushift("density points --columns q", 1).refused("no column 'q'")
    frame.assign(x="far").to_parquet("points/year=2001/part.11.parquet", index=False)
    assert gpushift("density points", 1).refused("columns do not agree")
    Path("points/year=2001/part.11.parquet").write_bytes(b"PAR1")
    assert gpushift("density points", 1).refused("part.11.parquet", "damaged")
    assert not Path("results").exists()


@pytest.mark.parametrize(("version", "dtype"), [(2, "f4"), (3, "f4"), (3, "i2")])
def test_a_stores_fill_value_is_missing_and_stays_so(gpushift, version, dtype):
    heights = xr.DataArray(np.full((40, 50), 100.0), dims=("y", "x"), name="height")
    heights[10:20, 10:20] = np.nan
    heights.to_zarr(
        "dem.zarr", zarr_format=version, encoding={"height": {"_FillValue": -9999, "dtype": dtype}}
    )
    gpushift("blur dem.zarr -o soft.zarr")
    soft = io.open_image("soft.zarr")
    assert soft.nodata == -9999
    assert_allclose(soft.pixels, heights.fillna(-9999), rtol=1e-6)
