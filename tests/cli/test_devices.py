"""Each command takes the CUDA path under `auto`, and writes what it writes on the CPU."""

import json

import numpy as np
import pytest
import tifffile

from bench.commands import TOLERANCE, largest_difference
from tests.backends import CUDA, on
from tests.io.clips import write_clip
from tests.segmentation.scenes import photo


@pytest.fixture(autouse=True)
def files(tmp_path, rng):
    image = photo(32, 48)
    tifffile.imwrite(tmp_path / "photo.tif", image)
    holed = image[..., 0].astype(np.float32)
    holed[5:9, 7:12] = np.nan
    tifffile.imwrite(tmp_path / "holed.tif", holed)
    write_clip(tmp_path / "clip.mp4", [np.roll(image, step, axis=1) for step in range(3)], [0, 40, 80])
    points = rng.normal(size=(200, 3)) + np.repeat([[0, 0, 5], [8, 3, 5]], 100, axis=0)
    np.savetxt(tmp_path / "points.csv", points, delimiter=",", header="x,y,w", comments="")


@on(CUDA[0])
@pytest.mark.parametrize(
    "line",
    [
        "segment photo.tif",
        "segment holed.tif",
        "blur photo.tif --sigma 4",
        "blur holed.tif --sigma 4",
        "ranklets photo.tif --size 8",
        "track clip.mp4 --box 10,8,14,12",
        "density points.csv --columns x,y --weights w",
        "cluster points.csv --columns x,y --weights w",
    ],
)
def test_the_gpu_writes_what_the_cpu_writes(backend, gpushift, tmp_path, line):
    assert json.loads(gpushift(f"{line} -o gpu/ --json").out)["device"] == "cuda"
    assert not backend.driver or backend.driver.launches
    gpushift(f"{line} -o cpu/ --device cpu")
    assert largest_difference(tmp_path / "cpu", tmp_path / "gpu") < TOLERANCE
