"""Timing gpushift and its peers side by side."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import gpushift as gs

_MAX_COMPILE_SECONDS = 5  # A GPU peer's first call, if it is shorter, may have been mostly compiling.


@dataclass(frozen=True)
class Setting:
    device: str  # "cpu" or "cuda"
    library: str  # "numpy", "cupy", "torch" or "portable" (tensors with kernels off)
    quick: bool  # A rehearsal on small inputs, whose figures are not saved.
    data: Path | None  # The folder of real photos and videos, where a case wants them.
    emulated: bool = False  # The GPU is the tests' emulator, and peers' tensors stay on the CPU.

    @property
    def torch_device(self) -> str:
        return "cpu" if self.emulated else self.device

    def array(self, host: np.ndarray) -> Any:
        """Host data as the kind of array that is being timed."""
        if self.library in ("torch", "portable"):
            import torch

            return torch.from_numpy(np.ascontiguousarray(host)).to(self.torch_device)
        return gs.to_device(host, self.device)

    def synchronize(self) -> None:
        if self.device == "cuda" and not self.emulated:
            import cupy

            cupy.cuda.runtime.deviceSynchronize()


def emulated_if(rehearsal: bool) -> AbstractContextManager[Any]:
    """In a rehearsal, "cuda" is the tests' emulated CuPy."""
    return import_module("tests.backends").use("emulated-cupy") if rehearsal else nullcontext()


def optional_peers(make: Callable[..., dict[str, Callable[[], Any]]], *args: Any) -> dict[str, Any]:
    """The peers that `make` sets up. If it cannot, one that fails with its error when it is measured."""
    try:
        return make(*args)
    except Exception as error:

        def fail(error: Exception = error) -> None:
            raise error

        return {make.__name__.strip("_"): fail}


@dataclass
class Case:
    name: str
    product: Callable[[], Any]
    peers: dict[str, Callable[[], Any]] = field(default_factory=dict)
    target_ratio: float | None = None  # The fastest peer's time over ours.
    target_ms: float | None = None  # On an H100.
    floor_bytes: int | None = None  # What the job must read and write.
    # For a peer that is too slow for the whole job: how many times its share the whole is.
    peer_scale: dict[str, float] = field(default_factory=dict)


def measure(case: Case, setting: Setting, seconds: float) -> dict[str, Any]:
    """Give each contestant about `seconds`, in turns, so that drift hits all alike."""

    def once(call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        call()
        setting.synchronize()
        return time.perf_counter() - start

    once(case.product)  # Compiles.
    calls, first, failures = {"gpushift": case.product}, {"gpushift": once(case.product)}, {}
    for name, call in case.peers.items():
        try:
            first[name], calls[name] = once(call), call
            if setting.device == "cuda" and first[name] < _MAX_COMPILE_SECONDS:
                first[name] = once(call)
        except Exception as error:  # A peer may be missing, or run out of memory.
            failures[name] = f"{type(error).__name__}: {error}"[:200]
    # A call that takes several turns' time is not repeated: warming up changes little for it.
    samples = {name: [took] if took > 3 * seconds else [] for name, took in first.items()}
    turns = 1 if setting.quick else 5
    for _ in range(turns):
        for name, call in calls.items():
            spent = 0.0
            while first[name] <= 3 * seconds and spent < seconds / turns:
                samples[name].append(once(call))
                spent += samples[name][-1]
    times = {name: _summary(taken, case.peer_scale.get(name, 1)) for name, taken in samples.items()}
    ours = times.pop("gpushift")
    fastest = min((peer["median_ms"] for peer in times.values()), default=None)
    return {
        "name": case.name,
        "gpushift": ours,
        "peers": times,
        "ratio": fastest and round(fastest / ours["median_ms"], 2),
        "target_ratio": case.target_ratio,
        "target_ms": case.target_ms,
    } | ({"failed_peers": failures} if failures else {})


def bandwidth(setting: Setting) -> int:
    """Bytes read and written in a millisecond by a plain copy, from which each job's floor follows."""
    host = np.ones(1 << 16 if setting.quick else 1 << 26, np.float32)
    source, target = setting.array(host), setting.array(host.copy())
    copy = measure(Case("copy", lambda: target.__setitem__(..., source)), setting, 0.05)
    return round(2 * host.nbytes / copy["gpushift"]["median_ms"])


def _summary(seconds: list[float], scale: float) -> dict[str, Any]:
    low, high = np.quantile(seconds, [0.25, 0.75]) * 1e3 * scale
    return {
        "median_ms": float(f"{statistics.median(seconds) * 1e3 * scale:.4g}"),
        "spread_ms": float(f"{high - low:.2g}"),
        "runs": len(seconds),
        "scaled_by": scale,
    }
