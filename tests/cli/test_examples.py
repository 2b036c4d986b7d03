"""Every command line in the manual and the help runs. Those for a cluster run with the cluster's tests."""

import glob
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from gpushift import io

ROOT = Path(__file__).parents[2]
TEXTS = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("gpushift/cli/*.py")]
LINES = {line for path in TEXTS for line in re.findall(r"^ *gpushift (.+)", path.read_text(), re.MULTILINE)}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    frame = np.kron(rng.integers(0, 256, (24, 34, 3), np.uint8), np.ones((10, 10, 1), np.uint8))
    for name in ("scene.tif", "mosaic.tif", "photo.jpg", "xray.png", "tiles/a.tif", "photos/a.jpg"):
        (folder / name).parent.mkdir(exist_ok=True)
        io.write_image(folder / name, frame[:60, :80])
    io.write_image(
        folder / "nuclei.tif",
        io.Image(np.ascontiguousarray(frame[:60, :80, :2]), -1, band_names=("DAPI", "GFP")),
    )
    with io.VideoWriter(folder / "clip.mp4") as clip:
        for number in range(3):
            clip.write(frame, number / 25)
    (folder / "det.txt").write_text("1,-1,120,80,60,40,0.9,-1,-1,-1\n")
    x, y = rng.normal(size=(2, 200))
    columns = {"x": x, "y": y, "lat": 48 + x / 100, "lon": y / 100, "price": 20 + 5 * x, "units": 1 + y**2}
    for name in ("sightings", "points", "shops", "sales", "quakes"):
        io.write_table(folder / f"{name}.csv", columns)
    (folder / "trips").mkdir()
    parquet.write_table(pa.table(columns), folder / "trips" / "part.0.parquet")
    return folder


@pytest.mark.parametrize("line", sorted(line for line in LINES if "--scheduler" not in line))
def test_an_example_runs(gpushift, inputs, tmp_path, line):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    outcome = gpushift(re.sub(r"\S*\*\S*", lambda pattern: " ".join(glob.glob(pattern[0])), line))
    _, writes, output = line.rpartition(" -o ")
    assert Path(output).exists() if writes else outcome.out
