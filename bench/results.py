"""Saving figures with the machine that gave them."""

import json
import os
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import gpushift as gs

FOLDER = Path(__file__).parent / "results"
_PEERS = ("opencv-contrib-python-headless", "opencv-python-headless", "scikit-learn", "scikit-image")
_PEERS += ("KDEpy", "fast-histogram", "mlpack")


@cache
def machine() -> dict[str, Any]:
    from llvmlite import binding

    info = gs.info()
    described = subprocess.run(
        ["git", "describe", "--always"], cwd=FOLDER.parent, capture_output=True, text=True
    )
    peers = {name: found.version for name in _PEERS for found in metadata.distributions(name=name)}
    return {
        "cpu": f"{platform.machine()} {binding.get_host_cpu_name()}",
        "avx512": bool(binding.get_host_cpu_features().get("avx512f")),
        "workers": info["workers"],
        "gpus": info["gpus"],
        "versions": info["versions"] | peers,
        "commit": os.environ.get("GPUSHIFT_COMMIT") or described.stdout.strip(),
    }


def save(name: str, figures: dict[str, Any]) -> None:
    """Write bench/results/NAME.json."""
    text = json.dumps({"machine": machine(), **figures}, indent=1, ensure_ascii=False)
    (FOLDER / f"{name}.json").write_text(text + "\n", encoding="utf-8")
