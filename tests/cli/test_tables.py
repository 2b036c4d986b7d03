import os
from pathlib import Path

import numpy as np
import pandas
import pytest
import rasterio
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.path import Path as Outline
from scipy import stats

import gpushift as gs

CENTERS = np.array([[500_000.0, 5_400_000], [500_400, 5_400_900]])


@pytest.fixture
def points(tmp_path, rng):
    """A spreadsheet's export: 400 points around one centre, 200 heavier ones around another, and a gap."""
    places = (np.repeat(CENTERS, [400, 200], axis=0) + rng.normal(0, 30, (600, 2))).round(2)
    rows = [f"site {i};{x};{y};{1 if i < 400 else 5}".replace(".", ",") for i, (x, y) in enumerate(places)]
    rows.insert(1, "lost;;12,5;1")
    (tmp_path / "sites.csv").write_text(
        "Survey\n\nName;=East;North $m_$;Count\n" + "\n".join(rows), "utf-8-sig"
    )
    return places


@pytest.fixture
def figures(monkeypatch):
    saved, save = [], FigureCanvasAgg.print_png

    def noting(canvas, path, **options):
        saved.append(canvas.figure)
        save(canvas, path, **options)

    monkeypatch.setattr(FigureCanvasAgg, "print_png", noting)
    return saved


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)


def test_density_map(gpushift, points, figures):
    outcome = gpushift(
        "density sites.csv --columns '=east, 3' --weights COUNT --bandwidth 25 --crs epsg:32633 -o out"
    )
    assert "left out 1 of 601 rows" in outcome.err
    assert "bandwidth 25" in outcome.out
    assert "column Name (text); line 1 (title); line 5 (missing value)" in outcome.out
    assert Path("out/modes.csv").read_text().startswith("'=East,North $m_$,density\n")
    np.testing.assert_allclose(table("out/modes.csv")[:2, :2], CENTERS[::-1], atol=15)

    weights = np.repeat([1, 5], [400, 200])
    with rasterio.open("out/grid.tif") as grid:
        assert grid.crs.to_epsg() == 32633
        row, column = grid.index(*CENTERS[1] + 30)
        exact = np.average(stats.norm.pdf(points, grid.xy(row, column), 25).prod(axis=1), weights=weights)
        assert grid.read(1)[row, column] == pytest.approx(exact, rel=0.01)

    contours = table("out/contours.csv")
    outer = contours[contours[:, 0] == 0.95]
    inside = [Outline(outer[outer[:, 2] == line, 3:]).contains_points(points) for line in set(outer[:, 2])]
    assert np.average(np.any(inside, axis=0), weights=weights) > 0.95
    axes, color_bar = figures[0].axes
    assert (axes.get_xlabel(), axes.get_ylabel(), color_bar.get_ylabel()) == (
        "=East",
        "North $m_$",
        "density",
    )


def test_density_of_one_column(gpushift):
    np.save("normal.npy", stats.norm.ppf((np.arange(2000) + 0.5) / 2000))
    result = gpushift(
        "density normal.npy --bandwidth 0.5 --levels 0.95 --bounds -6,6 --shape 301 -o out --json"
    ).results[0]
    assert (result["parameters"]["shape"], result["found"]["modes"]) == ([301], 1)
    x, values = table("out/grid.csv").T
    np.testing.assert_allclose(values, stats.norm.pdf(x, scale=1.25**0.5), atol=1e-3)
    np.testing.assert_allclose(
        table("out/contours.csv")[:, 3], np.array([-1.96, 1.96]) * 1.25**0.5, atol=0.03
    )


def test_density_on_the_globe(gpushift, rng):
    places = rng.normal([60, 179.9], [0.1, 0.2], (2000, 2))
    np.save("places.npy", np.c_[places[:, 0], (places[:, 1] + 180) % 360 - 180])
    result = gpushift("density places.npy --metric haversine --bandwidth 10 -o out --json").results[0]
    assert result["parameters"]["bandwidth"] == pytest.approx(10)
    ((latitude, longitude, height),) = table("out/modes.csv").reshape(-1, 3)
    assert (latitude, longitude % 360) == pytest.approx((60, 179.9), abs=0.03)
    assert height == pytest.approx(1 / (2 * np.pi * (11.12**2 + 10**2)), rel=0.05)  # Per km².
    with rasterio.open("out/grid.tif") as grid:
        assert grid.crs.to_epsg() == 4326
        assert grid.read(1)[grid.index(longitude, latitude)] == pytest.approx(height, rel=0.01)


def test_a_map_keeps_most_longitudes_as_they_came(gpushift, rng):
    places = np.r_[rng.normal([40, -100], 3, (500, 2)), rng.normal([52, 174], 1, (20, 2))]
    np.save("places.npy", places)
    gpushift("density places.npy --metric haversine --bandwidth 100 -o out")
    with rasterio.open("out/grid.tif") as grid:
        assert -200 < grid.bounds.left < -100 < grid.bounds.right < -70
        assert os.path.getsize("out/grid.tif") < 2 * grid.width * grid.height  # Most of it is empty.


def test_centres_are_drawn_on_their_clusters_across_the_date_line(gpushift, rng, figures):
    np.save("quakes.npy", rng.normal([[-20, 176], [-25, 184]], 0.5, (100, 2, 2)).reshape(-1, 2))
    gpushift("cluster quakes.npy --metric haversine -o out")
    centers = figures[0].axes[0].collections[-1].get_offsets()
    np.testing.assert_allclose(sorted(centers.tolist()), [[176, -20], [184, -25]], atol=0.5)


def test_the_picture_shows_clusters_that_a_narrow_column_makes(gpushift, rng, figures):
    narrow = np.repeat([1, 2], 150)[:, None] + rng.normal(0, 0.02, (300, 1))
    np.save("mixed.npy", np.c_[rng.normal(0, 1e4, (300, 2)), narrow, 2 * narrow])
    assert gpushift("cluster mixed.npy -o out --json").results[0]["found"]["sizes"] == [150, 150]
    first, second = np.split(figures[0].axes[0].collections[0].get_offsets(), 2)
    assert np.linalg.norm(first.mean(axis=0) - second.mean(axis=0)) > first.std(axis=0).max()


def test_a_raster_of_skewed_columns_has_even_pixels(gpushift, rng):
    np.save("skewed.npy", points := rng.lognormal(0, 0.7, (2000, 2)))
    result = gpushift("density skewed.npy --transform log,none -o out --json").results[0]
    assert result["parameters"]["transform"] == ["log", "none"]
    with rasterio.open("out/grid.tif") as grid:
        row, column = grid.index(1, 1)
        expected = gs.kde(points, transform=["log", None])(grid.xy(row, column))
        assert grid.read(1)[row, column] == pytest.approx(expected, rel=0.01)


def test_density_of_three_columns(gpushift, rng):
    np.save("cloud.npy", rng.normal([1, 2, 3], 1, (500, 3)))
    gpushift("density cloud.npy --bandwidth 1 --shape 20,21,22 -o out")
    grid = np.load("out/grid.npz")
    assert grid["density"].shape == (20, 21, 22) == tuple(len(grid[f"axis_{axis}"]) for axis in range(3))
    np.testing.assert_allclose(table("out/modes.csv")[0, :3], [1, 2, 3], atol=0.3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("density sites.csv --columns 2,3 --shape 1000000", "grid"),
        ("density sites.csv --columns 2,3 --crs EPSG:1", "--crs"),
        ("density sites.csv --columns 2 --grid tif", "two --columns"),
        ("density sites.csv --levels 95", "--levels"),
        ("density sites.csv --transform sqrt", "--transform"),
        ("density sites.csv --columns 2,3 --metric haversine", "latitude"),
        ("density sites.csv --columns name", "'site 0'"),
        ("cluster sites.csv --columns x", "its columns are 'Name'"),
        ("cluster sites.csv --columns 2,3 --metric haversine", "latitude"),
        ("cluster sites.csv --bandwidth 0", "bandwidth"),
    ],
)
def test_bad_options_give_one_line(gpushift, points, line, cause):
    assert gpushift(line, None).refused(cause)
    assert os.listdir() == ["sites.csv"]


def test_cluster_labels_line_up_with_the_rows(gpushift, points, figures):
    result = gpushift("cluster sites.csv --columns 2,3 -o out --json").results[0]
    assert (result["found"]["sizes"], result["read"]["missing_rows"]) == ([400, 200], 1)
    assert result["parameters"]["bandwidth"] > 0
    labels = pandas.read_csv("out/labels.csv")
    assert list(labels) == ["row", "label", "Name", "'=East", "North $m_$", "Count"]
    assert labels["label"].tolist() == [0, -1] + [0] * 399 + [1] * 200
    assert labels["Name"].tolist()[:3] == ["site 0", "lost", "site 1"]
    np.testing.assert_array_equal(labels.iloc[:, 3:5].dropna(), points)
    assert result["left_out"] == {
        "columns": {"Name": "text", "Count": "not chosen"},
        "lines": {
            "title": {"count": 1, "ranges": [[1, 1]]},
            "missing value": {"count": 1, "ranges": [[5, 5]]},
        },
    }
    np.testing.assert_allclose(table("out/centers.csv")[:, 1:3], CENTERS, atol=15)
    assert figures[0].axes[0].get_xlabel() == "=East"


def test_cluster_on_the_globe_across_the_date_line(gpushift):
    Path("ports.csv").write_text("lat,lon\n10.0,179.9\n10.0,-179.9\n10.1,179.95\n10.0,178.5\n")
    result = gpushift("cluster ports.csv --metric haversine --bandwidth 50 -o out --json").results[0]
    assert result["parameters"]["bandwidth"] == pytest.approx(50)
    assert table("out/labels.csv")[:, 1].tolist() == [0, 0, 0, 1]
    np.testing.assert_allclose(table("out/centers.csv")[0, 1:3], [10.033, 179.983], atol=0.002)


@pytest.mark.parametrize("flag", ["", "--standardize"])
def test_cluster_columns_in_different_units(gpushift, rng, flag):
    np.save(
        "mixed.npy",
        np.c_[rng.normal(5e4, 1e4, 300), np.repeat([1, 2], [200, 100]) + rng.normal(0, 0.02, 300)],
    )
    result = gpushift(f"cluster mixed.npy -o out --json {flag}").results[0]
    assert result["found"]["sizes"][:2] == pytest.approx([200, 100], abs=5)
    np.testing.assert_allclose(table("out/centers.csv")[:2, 1:3], [[5e4, 1], [5e4, 2]], rtol=0.1)


def test_cluster_takes_a_count_or_a_level(gpushift, rng):
    np.save("three.npy", np.repeat([0, 6, 40], 100) + rng.normal(size=300))
    found = gpushift("cluster three.npy --significance 0.01 -o a --json").results[0]["found"]
    assert found["clusters"] == 3
    assert found["least_persistence"] > found["threshold"] > 0
    assert gpushift("cluster three.npy --clusters 2 -o b --json").results[0]["found"]["sizes"] == [200, 100]
    for flags in ("--clusters 2 --bandwidth 1", "--clusters 0", "--significance 5"):
        gpushift(f"cluster three.npy {flags} -o c", 2)


def test_a_row_with_only_a_name_gets_its_label(gpushift):
    Path("a.csv").write_text("name,x,label\na,1.5,007\nb\nc,1.6,=A1\nd,9.5,\ne\n")
    gpushift("cluster a.csv --columns x --bandwidth 1 -o out")
    assert Path("out/labels.csv").read_text().splitlines() == [
        "row,label,name,x,label 2",
        "1,0,a,1.5,007",
        "2,-1,b,,",
        "3,0,c,1.6,'=A1",
        "4,1,d,9.5,",
        "5,-1,e,,",
    ]


def test_errors_name_the_commands_options(gpushift):
    Path("a.csv").write_text("x\n1,5\n2,25\n")
    assert gpushift("density a.csv", 1).refused("--separator none if it is one, or --separator comma")
