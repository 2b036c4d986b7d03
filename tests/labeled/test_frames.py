"""Columns go by name, and times are axes, in pandas and polars alike."""

import copy
import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import gpushift as gs

DAY = np.timedelta64(1, "D")
START = np.datetime64("2024-03-01T00:00", "us")


@pytest.fixture(params=[pd, pl], ids=["pandas", "polars"])
def library(request):
    return request.param


@pytest.fixture
def people(library, rng):
    ages, sizes = np.r_[rng.normal(20, 2, 300), rng.normal(60, 2, 200)], rng.normal(170, 2, 500)
    return library.DataFrame({"age": ages, "height": sizes})


@pytest.fixture
def events(library, rng):
    days = np.r_[rng.normal(10, 1, 300), rng.normal(40, 1, 200)]
    return library.DataFrame(
        {"when": START + (days * 86_400e6).astype("m8[us]"), "size": rng.normal(5, 1, 500)}
    )


def stored(result, tmp_path):
    gs.save(result, tmp_path / "result.npz")
    return result, gs.load(tmp_path / "result.npz"), copy.deepcopy(result)


def test_later_calls_match_columns_by_name(people, library, tmp_path):
    values = people.to_numpy()
    swapped = library.DataFrame({"name": ["x"] * 500, "height": values[:, 1], "age": values[:, 0]})
    for found in stored(gs.mean_shift(people, 8), tmp_path):
        assert found.columns == ["age", "height"]
        assert_array_equal(found.predict(swapped), np.arange(500) >= 300)
        assert_array_equal(found.predict(values), found.labels)
    for density in stored(gs.kde(people, {"height": 1, "age": 2}), tmp_path):
        assert_allclose(density.log(swapped), gs.kde(values, [2, 1]).log(values))
        assert_allclose(
            density.marginal("height").cdf(swapped), gs.kde(values[:, 1], 1).cdf(values[:, 1]), atol=1e-4
        )
        with pytest.raises(ValueError, match="must have the column 'age'"):
            density(swapped[["height", "name"]])
    with pytest.raises(TypeError, match="column 'name'"):
        gs.kde(swapped)


def test_one_row_and_unnamed_columns():
    frame = pd.DataFrame({"a": [0.0, 1, 9], "b": [5.0, 6, 0]})
    found = gs.mean_shift(frame, 3)
    assert_array_equal(found.predict(frame.iloc[2][["b", "a"]]), [1])
    assert_array_equal(found.predict(pd.DataFrame(frame.to_numpy())), found.labels)
    assert gs.mean_shift(pd.DataFrame(frame.to_numpy()), 3).columns is None


def test_weights_may_name_a_column(people):
    expected = gs.kde(people["age"].to_numpy(), 2, weights=people["height"].to_numpy())
    assert_allclose(gs.kde(people, 2, weights="height").values.ravel(), expected.values)


def test_chunks_are_matched_by_name(people, tmp_path):
    bounds = [(0, 80), (150, 190)]
    for total in stored(gs.DensityAccumulator(bounds, 64).add(people[:250]), tmp_path):
        density = total.add(people[250:][["height", "age"]]).density(3)
        assert_allclose(
            density.values,
            gs.DensityAccumulator(bounds, 64).add(people.to_numpy()).density(3).values,
            atol=1e-12,
        )
        assert density.columns == ["age", "height"]
    assert repr(total + total) == "<DensityAccumulator of 1,000 points on 64 × 64>"
    assert (total + total).density(3).columns == ["age", "height"]
    with pytest.raises(ValueError, match="different columns"):
        total.merge(gs.DensityAccumulator(bounds, 64).add(people[["height", "age"]]))


def test_the_grid_as_a_table_and_as_an_array(people, library):
    density = gs.kde(people, 3, shape=(50, 30))
    frame, array = density.to_frame(), density.to_xarray()
    assert isinstance(frame, library.DataFrame)
    assert list(frame.columns) == ["age", "height", "density"]
    assert_allclose(density(frame), frame["density"].to_numpy(), atol=1e-5)
    assert float(array.integrate(["age", "height"])) == pytest.approx(1, abs=1e-3)
    assert_array_equal(array.age, density.axes[0])
    assert gs.kde([1.0, 2.0], 1).to_xarray().dims == ("axis_0",)


def test_dates_are_an_axis(events, library, tmp_path):
    seconds = (events["when"].to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    plain = gs.kde(np.c_[seconds, events["size"].to_numpy()], [86_400, 0.5])
    for density in stored(gs.kde(events, [datetime.timedelta(days=1), 0.5]), tmp_path):
        assert_allclose(density.values, plain.values)
        assert abs(density.modes()["when"].to_numpy() - (START + np.r_[10, 40] * DAY)).max() < DAY
        assert isinstance(density.sample(3), library.DataFrame)
        assert_allclose(density(density.modes()), plain(plain.modes()))
        assert density.to_xarray().when.dtype.kind == density.axes[0].dtype.kind == "M"
        assert density.marginal("when").cdf("2024-03-25") == pytest.approx(0.6)
    found = gs.mean_shift(events, {"when": 4 * DAY, "size": 5})
    assert abs(found.centers["when"].to_numpy() - (START + np.r_[10, 40] * DAY)).max() < DAY
    assert_array_equal(found.predict(found.centers), [0, 1])
    with pytest.raises(ValueError, match="an entry for each"):
        gs.kde(events, DAY)


def test_a_column_of_times_by_itself(events):
    dates = events["when"]
    for given in (dates, dates.to_numpy(), dates.to_numpy().astype("M8[D]"), dates.to_numpy() - START):
        modes = gs.kde(given).modes()
        origin = START if modes.dtype.kind == "M" else 0 * DAY
        assert abs(modes[:, 0] - (origin + np.r_[10, 40] * DAY)).max() < DAY
    density = gs.kde(dates, DAY, bounds=("2024-03-01", datetime.date(2024, 4, 30)), shape=61)
    assert_array_equal(density.axes[0], START + np.arange(61) * DAY)
    with pytest.raises(TypeError, match="must hold dates"):
        density(DAY)
    with pytest.raises(ValueError, match="row 1"):
        gs.kde(np.array([START, "NaT"], "M8[s]"), DAY)


def test_time_zones_are_kept():
    noon = pd.Timestamp("2024-07-01 12:00", tz="Asia/Tokyo")
    frame = pd.DataFrame({"when": noon + pd.to_timedelta([-1, 0, 1], "min")})
    for given in (frame, pl.from_pandas(frame)):
        found = gs.mean_shift(given, pd.Timedelta("1h"))
        assert found.centers["when"][0] == noon
        assert found.centers["when"][0].hour == 12


def test_plots_have_names_and_dates(events):
    for draw in (gs.kde(events).plot, lambda ax: gs.mean_shift(events, [4 * DAY, 5]).plot(events, ax)):
        ax = draw(Figure().add_subplot())
        ax.figure.draw_without_rendering()
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("when", "size")
        assert "Apr" in [label.get_text() for label in ax.get_xticklabels()]
