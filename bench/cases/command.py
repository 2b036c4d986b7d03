"""The command as a new process, beside what it cannot do without.

On a small input the peer only imports the job's libraries. On a large one it is a bare script that reads
the file, calls gpushift and writes the same results.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

import gpushift as gs
from bench.timing import Case, Setting
from gpushift import io

_COMMON = "import typer, numpy, numba"
_FIGURES = "matplotlib.figure, matplotlib.backends.backend_agg"
_TABLES = "pyarrow.csv, chardet"
_OPTIONS = {"track": ["--box", "100,100,60,60"]}
_IMPORTS = {
    "blur": "PIL.Image",
    "ranklets": f"PIL.Image, rasterio, {_FIGURES}",
    "segment": "PIL.Image, rasterio, pyarrow.csv",
    "density": f"{_TABLES}, rasterio, scipy.fft, scipy.ndimage, scipy.spatial, {_FIGURES}",
    "cluster": f"{_TABLES}, {_FIGURES}",
    "track": "av, PIL.Image",
}

_PREAMBLE = """
import sys, numpy as np, gpushift as gs, gpushift.io as io
source, device = sys.argv[1:]
up, down = lambda array: gs.to_device(array, device), lambda array: gs.to_device(array, "cpu")
"""
_PHOTO = "from PIL import Image; image = up(np.asarray(Image.open(source)))"
_POINTS = """
import pyarrow.csv; from matplotlib.figure import Figure
points = np.column_stack(pyarrow.csv.read_csv(source).columns); figure = Figure()
"""
_SCRIPTS = {
    "blur": f"{_PHOTO}; Image.fromarray(down(gs.blur(image, 2))).save('out.jpg', quality=95)",
    "ranklets": f"""{_PHOTO}
from gpushift.plotting.responses import plot_responses
found = down(gs.ranklets(image, 8))
io.write_image("out.tif", np.concatenate(found, axis=-1), overwrite=True)
plot_responses(found[None], [8]).savefig("out.png")
""",
    "segment": f"""{_PHOTO}
found = gs.segment(image)
io.write_image("out.tif", found.labels, overwrite=True)
io.write_table("out.csv", found.table(), overwrite=True)
io.write_table("neighbors.csv", found.neighbors(), overwrite=True)
Image.fromarray(down(found.overlay())).save("out.png", compress_level=1)
""",
    "density": f"""{_POINTS}
found = gs.kde(up(points))
io.write_image("out.tif", found.values, overwrite=True)
np.savetxt("modes.csv", down(found.modes()))
np.savetxt("contours.csv", np.vstack(sum(found.contours([0.5, 0.95]), [])))
found.plot(figure); figure.savefig("out.png")
""",
    "cluster": f"""{_POINTS}
from gpushift.plotting.clusters import plot_clusters
found = gs.mean_shift(up(points))
labelled = {{"label": down(found.labels), "x": points[:, 0], "y": points[:, 1]}}
pyarrow.csv.write_csv(pyarrow.table(labelled), "out.csv")
plot_clusters(points, down(found.labels), down(found.centers), figure.add_subplot())
figure.savefig("out.png")
""",
    "track": """
rows = open("out.csv", "w")
with io.open_video(source) as video, io.VideoWriter("out.mp4", overwrite=True) as out:
    for frame in video:
        if frame.number == 0:
            tracker = gs.Tracker(frame.pixels, [100, 100, 60, 60], device=device)
        print(frame.time, *down(tracker.update(frame.pixels).boxes)[0], file=rows)
        out.write(frame.pixels, frame.time)
""",
}


def run_python(folder: str, *arguments: str) -> None:
    # Installed packages have their bytecode cached, so a checkout should too.
    environment = os.environ | {
        "PYTHONPATH": str(Path(gs.__file__).parents[1]),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True)


def cases(setting: Setting) -> Iterator[Case]:
    if setting.library in ("torch", "portable"):
        return
    with tempfile.TemporaryDirectory() as folder:
        python = partial(run_python, folder)

        def calls(job: str, large: bool) -> tuple[Callable[[], None], Callable[[], None]]:
            def source() -> str:
                return _input(Path(folder), _MAKERS[job], large and not setting.quick)

            options = [*_OPTIONS.get(job, ()), "--device", setting.device, "--overwrite"]
            return (
                lambda: python("-m", "gpushift", job, source(), *options),
                lambda: python("-c", _PREAMBLE + _SCRIPTS[job], source(), setting.device),
            )

        yield Case("--help (target 300 ms)", lambda: python("-m", "gpushift", "--help"))
        for job, libraries in _IMPORTS.items():
            imports = f"{_COMMON}, {libraries}" + (", cupy" if setting.device == "cuda" else "")
            peers = {"its imports": lambda imports=imports: python("-c", imports)}
            yield Case(f"{job}, small", calls(job, large=False)[0], peers, round(1 / 1.5, 2))
        for job, make in _MAKERS.items():
            command, script = calls(job, large=True)
            yield Case(f"{job}, {make.__doc__}", command, {"read, call and write": script}, round(1 / 1.3, 2))


@cache
def _input(folder: Path, make: Callable[[Path, bool], Path], large: bool) -> str:
    return str(make(folder / ("large" if large else "small"), large))


def _scene(height: int, width: int) -> np.ndarray:
    from PIL import Image
    from skimage import data

    return np.array(Image.fromarray(data.astronaut()).resize((width, height), Image.Resampling.BICUBIC))


def _photo(stem: Path, large: bool) -> Path:
    """12 megapixels"""
    io.write_image(path := stem.with_suffix(".jpg"), _scene(3000, 4000) if large else _scene(150, 200))
    return path


def make_columns(count: int) -> dict[str, np.ndarray]:
    """Places around five centres, to two decimals."""
    rng = np.random.default_rng(0)
    places = rng.normal(0, 100, (2, count)) + rng.uniform(0, 5000, (2, 5))[:, rng.integers(0, 5, count)]
    return dict(zip("xy", places.round(2), strict=True))


def _points(stem: Path, large: bool) -> Path:
    """10 million rows"""
    io.write_table(path := stem.with_suffix(".csv"), make_columns(10**7 if large else 500))
    return path


def _clip(stem: Path, large: bool) -> Path:
    """150 frames of 1080p"""
    scene = _scene(1080, 1920) if large else _scene(240, 320)
    with io.VideoWriter(path := stem.with_suffix(".mp4")) as clip:
        for number in range(150 if large else 10):
            clip.write(np.roll(scene, 2 * number, axis=1), number / 30)
    return path


_MAKERS = {
    "blur": _photo,
    "ranklets": _photo,
    "segment": _photo,
    "density": _points,
    "cluster": _points,
    "track": _clip,
}
