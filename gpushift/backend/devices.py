"""Finding the machine's devices, and moving arrays between them."""

import ctypes
import platform
import sys
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any, Literal, TypedDict

import numpy as np

from gpushift.backend import launcher
from gpushift.backend.arrays import move_like, to_host
from gpushift.backend.libraries import Array, is_tensor, library
from gpushift.backend.settings import kernel_policy, worker_limit

_MAX_QUOTED_CHARACTERS = 300  # A compiler's log can run to pages.


class GpuInfo(TypedDict):
    name: str
    memory: int
    capability: str


class MachineInfo(TypedDict):
    versions: dict[str, str]
    workers: int
    gpus: list[GpuInfo]
    gpu_problem: str | None
    paths: dict[str, str]


def _diagnose_cupy() -> str | None:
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
        _try_compiling(cupy)
    except Exception as error:  # CuPy's CompileException has no narrower base.
        log = " ".join(str(error).split())[:_MAX_QUOTED_CHARACTERS]
        return (
            "CuPy finds a GPU but cannot run a kernel on it. If the CUDA headers or NVRTC are missing, "
            f"gpushift's `cuda12` or `cuda13` extra installs them: {log}"
        )
    return None


def _load_driver() -> None:
    """Raises OSError if there is no NVIDIA driver, far sooner than importing CuPy would show it."""
    if sys.platform == "linux" and find_spec("cupy"):
        ctypes.CDLL("libcuda.so.1")


@cache
def _try_compiling(cupy: Any) -> None:
    """Raises if the CUDA headers are missing. CuPy's array calls need them, and its wheel lacks them."""
    cupy.empty(1).astype(np.float16)


def _list_gpus() -> list[GpuInfo]:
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
    array : array_like
        An array, a tensor, or anything that `numpy.asarray` takes.
    device : {"auto", "cpu", "cuda"}
        ``"auto"`` is a working GPU if there is one, else the CPU. ``"cuda"`` raises if there is none.

    Returns
    -------
    array
        The same values on that device. Under ``"auto"`` a masked array stays on the CPU.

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
        return array.cpu() if is_tensor(array) else _to_numpy(array)
    if is_tensor(array):
        problem = None if sys.modules["torch"].cuda.is_available() else "torch finds no GPU"
    else:
        problem = _diagnose_cupy()
    if problem and device == "cuda":
        raise RuntimeError(f"cannot move to CUDA. {problem}")
    if problem:
        return array if is_tensor(array) else _to_numpy(array)
    if hasattr(array, "device") and library(array).hardware(array) == "cuda":
        return array
    if is_tensor(array):
        return array.cuda()
    host = _to_numpy(array)
    return move_like(host.astype(host.dtype.newbyteorder("="), copy=False), launcher.load_cupy().empty(0))


def _to_numpy(array: Any) -> np.ndarray:
    return to_host(array) if hasattr(array, "device") and not np.ma.isMA(array) else np.asanyarray(array)


def info() -> MachineInfo:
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
    problem = _diagnose_cupy()
    gpus = [] if problem else _list_gpus()
    torch = import_module("torch") if find_spec("torch") else None
    cpu, cuda = ("portable", "portable") if kernel_policy() == "off" else ("numba", "cuda")
    versions = {"gpushift": sys.modules["gpushift"].__version__, "python": platform.python_version()}
    names = ("numpy", "scipy", "numba", "cupy", "cupy-cuda12x", "cupy-cuda13x", "torch", "dask")
    versions |= {name: found.version for name in names for found in metadata.distributions(name=name)}
    paths = dict.fromkeys(("numpy", "cupy", "torch cpu", "torch cuda", "torch mps"), "unavailable")
    paths["numpy"] = cpu
    if gpus:
        paths["cupy"] = cuda
    if torch:
        paths["torch cpu"] = cpu
    if torch and torch.cuda.is_available():
        paths["torch cuda"] = cuda if gpus else "portable"
    if torch and torch.backends.mps.is_available():
        paths["torch mps"] = "portable"
    return {
        "versions": versions,
        "workers": worker_limit(),
        "gpus": gpus,
        "gpu_problem": problem,
        "paths": paths,
    }
