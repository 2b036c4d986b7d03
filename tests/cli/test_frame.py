"""What every command shares: help, errors, reports and the care of files."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import gpushift as gs
from gpushift import io
from tests.io.clips import write_clip
from tests.io.samples import file_size_limit

ROOT = Path(__file__).parents[2]
JOBS = dict.fromkeys(["segment", "density", "cluster", "blur", "ranklets"], "") | {"track": "--box 1,1,4,4"}


@pytest.fixture
def photo(tmp_path, rng):
    io.write_image(tmp_path / "photo.png", rng.integers(0, 256, (20, 30, 3), np.uint8))
    return tmp_path / "photo.png"


def in_new_process(arguments, absent=()):
    script = (
        f"import sys; sys.modules |= dict.fromkeys({absent!r}); from gpushift.__main__ import main; main()"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], text=True, env=environment, capture_output=True
    )


@pytest.mark.parametrize("command", [*JOBS, "info"])
def test_help_has_an_example(gpushift, command):
    text = gpushift(f"{command} --help").out
    assert f"gpushift {command}" in text.partition("Example")[2]
    assert "--json" in text


def test_help_imports_no_heavy_library():
    done = in_new_process(["--help"], ("numpy", "rich", "matplotlib"))
    assert (done.returncode, "track" in done.stdout) == (0, True)


def test_without_extras_info_works_and_jobs_name_the_extra():
    done = in_new_process(["info", "--json"], ("typer", "rich", "torch", "cupy"))
    assert json.loads(done.stdout)["paths"]["numpy"] == "numba"
    done = in_new_process(["blur", "photo.png"], ("typer",))
    assert (done.returncode, done.stderr.count("\n"), "[cli]" in done.stderr) == (1, 1, True)


def test_one_missing_library_names_the_extra(gpushift, monkeypatch):
    io.write_image("scene.tif", np.zeros((4, 4)))
    for module in ("gdal", "tiff"):
        monkeypatch.delitem(sys.modules, f"gpushift.io.image.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert gpushift("blur scene.tif", 1).refused("rasterio", "[cli]")


def test_info(gpushift):
    assert json.loads(gpushift("info --json").out) == gs.info()
    assert np.__version__ in gpushift("info").out


@pytest.mark.parametrize("command", JOBS)
@pytest.mark.parametrize("content", [None, b"", bytes(range(256)) * 4, b"Just some words.\n"], ids=range(4))
def test_a_bad_file_gives_one_line_and_leaves_nothing(gpushift, command, content):
    if content is not None:
        Path("bad.dat").write_bytes(content)
    outcome = gpushift(f"{command} bad.dat {JOBS[command]} -o out", 1)
    assert outcome.refused("bad.dat")
    assert "unexpected" not in outcome.err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("blurr", "No such command"),
        ("blur", "Missing argument"),
        ("blur photo.png --sigma much", "--sigma"),
        ("blur photo.png --sigma -1", "sigma must be at least 0"),
        ("blur photo.png --sigma 1e12", "sigma must be at most"),
        ("blur photo.png --device tpu", "--device"),
        ("blur photo.png photo.png -o one.png", "give a folder"),
        ("segment photo.png -o regions.png", "give a folder"),
        ("blur photo.png -o photo.png/out", "cannot write there"),
    ],
)
def test_bad_options_give_one_line(gpushift, photo, line, cause):
    assert gpushift(line, None).refused(cause)
    assert os.listdir() == ["photo.png"]


@pytest.mark.skipif(bool(gs.info()["gpus"]), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu(gpushift, photo):
    assert gpushift("blur photo.png --device cuda", 1).refused("CUDA")


def test_running_out_of_gpu_memory(gpushift, photo, monkeypatch):
    memory = pytest.importorskip("cupy.cuda.memory")

    def exhausted(*arguments, **options):
        raise memory.OutOfMemoryError(2**33, 2**34)

    monkeypatch.setattr(gs, "blur", exhausted)
    assert gpushift("blur photo.png", 1).refused("photo.png", "GPU memory", "--device cpu")
    assert os.listdir() == ["photo.png"]


def test_one_bad_file_does_not_stop_the_others(gpushift, photo):
    io.write_image("other/photo.png", np.zeros((5, 5), np.uint8))
    outcome = gpushift("blur photo.png gone.png other/photo.png -o out --json --device cpu", 1)
    assert json.loads(outcome.out)["device"] == "cpu"
    assert [result.get("outputs") or result["error"] for result in outcome.results] == [
        ["out/photo-blur.png"],
        "gone.png: no such file",
        ["out/photo-2-blur.png"],
    ]
    assert io.read_image("out/photo-2-blur.png").pixels.shape == (5, 5)


def test_the_report_gives_the_device_and_the_parameters(gpushift, photo):
    outcome = gpushift("blur photo.png --device cpu")
    assert all(
        words in outcome.out for words in ("cpu", "sigma 2, method extended", "results/photo-blur.png")
    )
    assert outcome.err == ""


def test_results_are_replaced_only_when_asked_and_inputs_never(gpushift, photo):
    gpushift("blur photo.png -o soft.png")
    before, original = Path("soft.png").read_bytes(), photo.read_bytes()
    assert gpushift("blur photo.png --sigma 5 -o soft.png", 1).refused("soft.png", "--overwrite")
    assert Path("soft.png").read_bytes() == before
    gpushift("blur photo.png --sigma 5 -o soft.png --overwrite")
    assert Path("soft.png").read_bytes() != before
    assert gpushift("blur photo.png -o ./photo.png --overwrite", 1).refused("is an input")
    os.rename("soft.png", "photo-blur.png")
    assert gpushift("blur photo.png photo-blur.png -o . --overwrite", 1).refused("is an input")
    assert photo.read_bytes() == original


def test_ctrl_c_ends_a_batch_and_leaves_no_part(gpushift, photo, monkeypatch):
    def interrupted(path, image):
        Path(path).write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(io, "write_image", interrupted)
    assert gpushift("blur photo.png photo.png", 130).refused("interrupted")
    assert os.listdir() == ["photo.png"]


def test_progress_shows_on_a_terminal_and_stays_out_of_json(gpushift, photo, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    outcome = gpushift("blur photo.png --json")
    assert "photo.png: writing" in outcome.err
    assert outcome.results[0]["read"]["width"] == 30


@pytest.mark.parametrize(
    "line",
    [
        "density a.npy --grid npz",
        "cluster a.npy",
        "ranklets photo.png",
        "track clip.mp4 --box 1,1,9,9 --no-video",
    ],
)
def test_a_full_disk_names_the_output_and_leaves_the_old_ones(gpushift, photo, rng, line):
    np.save("a.npy", rng.normal(size=200))
    write_clip("clip.mp4", rng.integers(0, 256, (30, 16, 16, 3), np.uint8))
    gpushift(f"{line} -o out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    with file_size_limit(max(map(len, before.values())) - 1):
        outcome = gpushift(f"{line} -o out --overwrite", 1)
    assert outcome.refused("error: out/", "cannot be written")
    after = {path: path.read_bytes() for path in Path("out").iterdir()}
    if line.startswith("track"):  # All but the last frame fit.
        assert outcome.refused("up to frame 28 are in out/tracks-0-28.csv")
        whole = before[Path("out/tracks.csv")].splitlines()
        assert after.pop(Path("out/tracks-0-28.csv")).splitlines() == whole[:-1]
    assert after == before


def test_info_warm_runs_each_job(gpushift, monkeypatch):
    names, ran = ("blur", "ranklets", "mean_shift_filter", "segment", "kde", "mean_shift", "Tracker"), []
    for name in names:  # Only the first input of each is run, to spare the tests the compiler's time.
        real = getattr(gs, name)
        monkeypatch.setattr(
            gs, name, lambda *a, n=name, real=real: mock.Mock() if n in ran else ran.append(n) or real(*a)
        )
    outcome = gpushift("info --warm --json")
    assert json.loads(outcome.out) == gs.info()
    assert ran == list(names)
    assert "Tracker on cpu: ready" in outcome.err
