"""Run each command on real files on the GPU and on the CPU, and compare what they write."""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from bench import results
from gpushift import io

# As a fraction of the largest value. Labels and pixels of integer images must be equal.
TOLERANCE = 1e-3
# A tracker feeds its rounding back, so over a whole video two devices keep together but not to the pixel.
MIN_MEAN_OVERLAP = 0.85


def read_outputs(folder: Path) -> dict[str, np.ndarray]:
    """The numbers in each column of the tables, and in each raster or array. Pictures follow from those."""
    found = {path.name: np.load(path) for path in folder.glob("*.npy")}
    found |= {path.name: np.asarray(io.read_image(path).pixels) for path in folder.glob("*.tif")}
    for path in folder.glob("*.csv"):
        columns = pd.read_csv(path).select_dtypes(["number", "bool"]).items()
        found |= {f"{path.name}: {name}": column.to_numpy() for name, column in columns}
    return found


def largest_difference(cpu: Path, gpu: Path) -> float:
    """Between two folders of outputs, as a fraction of the largest value. Infinite if integers differ."""
    expected, found, largest = read_outputs(cpu), read_outputs(gpu), 0.0
    assert expected, f"{cpu} holds nothing to compare"
    for name, values in expected.items():
        if name not in found or found[name].shape != values.shape:
            return np.inf
        if not np.array_equal(found[name], values, equal_nan=True):
            if values.dtype.kind != "f" or (np.isnan(values) != np.isnan(found[name])).any():
                return np.inf
            largest = max(largest, np.nanmax(abs(found[name] - values)) / np.nanmax(abs(values)))
    return float(largest)


def mean_overlap(cpu: Path, gpu: Path) -> float:
    """The mean intersection over union of the boxes in two folders' tracks."""
    boxes = np.array([pd.read_csv(at / "tracks.csv")[["x", "y", "width", "height"]] for at in (cpu, gpu)])
    corners, sizes = boxes[..., :2], boxes[..., 2:]
    shared = ((corners + sizes).min(axis=0) - corners.max(axis=0)).clip(0).prod(axis=1)
    return float(np.mean(shared / (sizes.prod(axis=2).sum(axis=0) - shared)))


def check(arguments: list[str], data: Path) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        for device in ("cuda", "cpu"):
            command = [sys.executable, "-m", "gpushift", arguments[0], data / arguments[1], *arguments[2:]]
            subprocess.run(
                [*command, "-o", f"{folder}/{device}/", "--device", device],
                check=True,
                stdout=subprocess.DEVNULL,
            )
        folders = Path(folder, "cpu"), Path(folder, "cuda")
        if arguments[0] == "track":
            overlap = mean_overlap(*folders)
            figure, agrees = f"mean overlap {overlap:.2f}", overlap >= MIN_MEAN_OVERLAP
        else:
            difference = largest_difference(*folders)
            figure, agrees = f"largest difference {difference:.1g}", difference <= TOLERANCE
    return {"Command": " ".join(arguments), "GPU against CPU": figure, "Agrees": agrees}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.commands", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real scenes, videos and tables")
    data = parser.parse_args().data
    box = (data / "tracking/bolt/groundtruth.txt").read_text().split()[0]
    commands = [
        "segment scenes/L7_ETMs.tif",
        "blur scenes/L7_ETMs.tif --sigma 4",
        "ranklets scenes/L7_ETMs.tif --size 8",
        f"track tracking/bolt/video.mp4 --box {box} --no-video",
        "density density/faithful.csv",
        "cluster density/faithful.csv",
    ]
    with ThreadPoolExecutor() as pool:
        rows = list(pool.map(lambda line: check(line.split(), data), commands))
    print(*rows, sep="\n")
    if problem := results.card_problem():
        print(f"Not saved: {problem}")
    else:
        results.save("commands-gpu", {"rows": rows})
    sys.exit(not all(row["Agrees"] for row in rows))


if __name__ == "__main__":
    main()
