"""Finding the machine's devices, and moving arrays between them."""

import ctypes
import platform
import sys
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np

from gpushift.backend import launcher
from gpushift.backend.arrays import move_like, to_host
from gpushift.backend.libraries import Array, is_tensor, library
from gpushift.backend.settings import kernel_policy, worker_limit


def _cupy_problem() -> str | None:
    """Why CuPy can use no GPU, if it cannot."""
    try:
        _load_driver()
        cupy = launcher.load_cupy()
        if cupy is None:
            return "CuPy is not installed: install gpushift's `cuda12` or `cuda13` extra"
        if not cupy.cuda.runtime.getDeviceCount():
            return "CuPy finds no GPU"
    except (ImportError, OSError, RuntimeError) as error:
        return f"CuPy cannot reach a GPU: {' '.join(str(error).split())}"
    try:
        _compile_trial(cupy)
    except Exception as error:  # CuPy's CompileException has no narrower base.
        return (
            "CuPy finds a GPU but cannot run a kernel on it. If the CUDA headers or NVRTC are missing, "
            f"gpushift's `cuda12` or `cuda13` extra installs them: {' '.join(str(error).split())[:300]}"
        )
    return None


def _load_driver() -> None:
    """Without one, this fails far sooner than CuPy imports."""
    if sys.platform == "linux" and find_spec("cupy"):
        ctypes.CDLL("libcuda.so.1")


@cache
def _compile_trial(cupy: Any) -> None:
    """Every array call of CuPy's compiles against the CUDA headers, which its wheel does not hold."""
    cupy.empty(1).astype(np.float16)


def _cupy_cards() -> list[dict[str, Any]]:
    runtime = launcher.load_cupy().cuda.runtime
    return [
        {
            "name": p["name"].decode(),
            "memory": p["totalGlobalMem"],
            "capability": f"{p['major']}.{p['minor']}",
        }
        for p in map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    ]


def to_device(array: Array, device: Literal["auto", "cpu", "cuda"] = "auto") -> Array:
    """Move an array to the GPU or the CPU, copying only if it is not there.

    Tensors stay tensors. Anything else becomes a CuPy array on the GPU and a NumPy array on the CPU.

    Parameters
    ----------
    array
        An array, a tensor, or anything that `numpy.asarray` takes.
    device
        ``"auto"`` is a working GPU if there is one, else the CPU. ``"cuda"`` raises if there is none.

    Examples
    --------
    >>> import gpushift as gs
    >>> gs.to_device([1, 2, 3], "cpu")
    array([1, 2, 3])
    """
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    if np.ma.is_masked(array) and device == "cuda":
        raise TypeError("the GPU has no masked arrays: move the data and the mask separately, and pass mask=")
    if device == "cpu" or np.ma.is_masked(array):
        return array.cpu() if is_tensor(array) else _on_host(array)
    if is_tensor(array):
        problem = None if sys.modules["torch"].cuda.is_available() else "torch finds no GPU"
    else:
        problem = _cupy_problem()
    if problem and device == "cuda":
        raise RuntimeError(f"cannot move to CUDA. {problem}")
    if problem:
        return array if is_tensor(array) else _on_host(array)
    if hasattr(array, "device") and library(array).hardware(array) == "cuda":
        return array
    if is_tensor(array):
        return array.cuda()
    host = _on_host(array)
    return move_like(host.astype(host.dtype.newbyteorder("="), copy=False), launcher.load_cupy().empty(0))


def _on_host(array: Any) -> np.ndarray:
    return to_host(array) if hasattr(array, "device") and not np.ma.isMA(array) else np.asanyarray(array)


def info() -> dict[str, Any]:
    """Report the libraries, the devices, and the path that each kind of array would take.

    Returns
    -------
    dict
        ``versions`` by library; ``workers``, the CPU threads; ``gpus``, each with its name, memory
        and compute capability; ``gpu_problem``, why there is none; and ``paths``, which maps a kind of
        array to ``"numba"``, ``"cuda"``, ``"portable"`` or ``"unavailable"``.

    Examples
    --------
    >>> import gpushift as gs
    >>> gs.info()["paths"]["numpy"]
    'numba'
    """
    problem = _cupy_problem()
    cards = [] if problem else _cupy_cards()
    torch = import_module("torch") if find_spec("torch") else None
    cpu, cuda = ("portable", "portable") if kernel_policy() == "off" else ("numba", "cuda")
    versions = {"gpushift": sys.modules["gpushift"].__version__, "python": platform.python_version()}
    names = ("numpy", "scipy", "numba", "cupy", "cupy-cuda12x", "cupy-cuda13x", "torch", "dask")
    versions |= {name: found.version for name in names for found in metadata.distributions(name=name)}
    paths = {
        "numpy": cpu,
        "cupy": cards and cuda,
        "torch cpu": torch and cpu,
        "torch cuda": torch and torch.cuda.is_available() and (cuda if cards else "portable"),
        "torch mps": torch and torch.backends.mps.is_available() and "portable",
    }
    return {
        "versions": versions,
        "workers": worker_limit(),
        "gpus": cards,
        "gpu_problem": problem,
        "paths": {kind: path or "unavailable" for kind, path in paths.items()},
    }
