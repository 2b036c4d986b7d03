"""The package as users get it: built, installed elsewhere, with no extras and nowhere to write."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOUR_JOBS = """
import sys
extras = "torch cupy sklearn dask matplotlib pandas pyarrow av PIL rasterio typer rich skimage cv2"
extras += " shapely pyogrio"
sys.modules.update(dict.fromkeys(extras.split()))

import numpy as np, gpushift as gs
from gpushift.backend.launcher import source

assert gs.__file__.startswith(sys.argv[1])
frame = np.zeros((60, 80, 3), np.uint8)
frame[20:40, 20:40, 0] = 200
assert 0 < gs.blur(frame, 2)[30, 20, 0] < 200
assert gs.ranklets(frame[..., 0], 4)[0, 30, 20] == -1
assert gs.kde(np.linspace(0, 1, 5000), 0.1).values.max() > 0.9
assert abs(gs.Tracker(frame, [[20, 20, 20, 20]]).update(np.roll(frame, 4, 1)).boxes[0, 0] - 24) < 2
assert "source_index" in source("box.cu")
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def install(what, folder):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", folder, what)
    return folder


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # By way of an sdist.
    return install(next(folder.glob("*.whl")), folder / "site")


def test_the_four_jobs_run_from_a_wheel_with_nowhere_to_write(from_wheel, tmp_path):
    # Permissions do not bind root, so a file takes the place of each folder that Numba would make.
    site, home = (
        shutil.copytree(from_wheel, tmp_path / "site", ignore=lambda *_: ["__pycache__"]),
        tmp_path / "home",
    )
    for path in [home, *(init.with_name("__pycache__") for init in site.rglob("__init__.py"))]:
        path.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(home))
    environment = os.environ | folders | {"PYTHONPATH": str(site)}
    run(sys.executable, "-c", FOUR_JOBS, site, cwd=tmp_path, env=environment)
    assert not list(tmp_path.rglob("*.nbi"))


def check_contents(site):
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"gpushift", "bin"}
    assert (site / "gpushift" / "py.typed").exists()
    assert (site / "gpushift" / "kernels" / "common.cuh").exists()
    assert (site / "gpushift" / "ops" / "box" / "cpu.py").exists()


def test_a_wheel_holds_the_kernels_and_nothing_else_at_the_top(from_wheel):
    check_contents(from_wheel)
    assert set(os.listdir(ROOT / "kernels")) == set(os.listdir(from_wheel / "gpushift" / "kernels"))


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_a_git_url_installs_the_same(tmp_path):
    check_contents(install(f"git+{ROOT.as_uri()}", tmp_path))
