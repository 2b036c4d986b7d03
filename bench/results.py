"""Saving figures with the machine that gave them."""

import json
import os
import platform
import subprocess
import sys
import time
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import gpushift as gs
from gpushift.backend import launcher

FOLDER = Path(__file__).parent / "results"
_PEERS = ("opencv-contrib-python-headless", "opencv-python-headless", "scikit-learn", "scikit-image")
_PEERS += ("KDEpy", "fast-histogram", "mlpack", "fast-hdbscan")
# Any card takes under a millisecond for these, and a CPU behind a mock driver a large part of a second.
_TRIAL_THREADS, _TRIAL_STEPS, _MAX_TRIAL_SECONDS = 2**18, 1024, 0.02


@cache
def machine() -> dict[str, Any]:
    from llvmlite import binding

    info = gs.info()
    peers = {name: found.version for name in _PEERS for found in metadata.distributions(name=name)}
    return {
        "cpu": f"{platform.machine()} {binding.get_host_cpu_name()}",
        "avx512": bool(binding.get_host_cpu_features().get("avx512f")),
        "workers": info["workers"],
        "gpus": info["gpus"],
        "versions": info["versions"] | peers,
        "commit": os.environ.get("GPUSHIFT_COMMIT") or _commit(),
    }


def _commit() -> str:
    try:
        return subprocess.check_output(
            ["git", "describe", "--always"], cwd=FOLDER, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def card_problem() -> str | None:
    """Why figures from here are not those of a real card, if they are not."""
    if problem := gs.info()["gpu_problem"]:
        return problem
    cupy = launcher.load_cupy()
    if cupy is not sys.modules.get("cupy") or _trial_seconds(cupy) > _MAX_TRIAL_SECONDS:
        return "this GPU is emulated, or too busy to be timed"
    return None


@cache
def _trial_seconds(cupy: Any) -> float:
    body = f"y = x; for (int k = 0; k < {_TRIAL_STEPS}; k++) y = y * y + x"
    trial, values = (
        cupy.ElementwiseKernel("float32 x", "float32 y", body),
        cupy.full(_TRIAL_THREADS, 0.1, "f4"),
    )
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        float(trial(values)[0])
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def load(name: str) -> dict[str, Any]:
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def save(name: str, figures: dict[str, Any]) -> None:
    """Write bench/results/NAME.json. Only a real card's figures can take a name with "gpu" in it."""
    if "gpu" in name and (problem := card_problem()):
        raise RuntimeError(f"will not save {name}: {problem}")
    text = json.dumps({"machine": machine(), **figures}, indent=1, ensure_ascii=False)
    partial = FOLDER / f"{name}.part"  # A run may be cut off at any moment.
    partial.write_text(text + "\n", encoding="utf-8")
    partial.replace(FOLDER / f"{name}.json")
