"""The kinds of array that one test body runs on."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
import pytest

import gpushift as gs
from gpushift.backend import devices, launcher, libraries
from gpushift.backend.arrays import device, to_host
from tests.emulator import memory
from tests.emulator.driver import Driver

ON_GPU = ("cupy", "torch-cuda") if gs.info()["gpus"] else ()
# The two emulated kinds run threads in opposite orders. With a GPU, the real ones take their place.
CUDA = ON_GPU or ("emulated-cupy", "emulated-torch")
PORTABLE = ("strict", "torch-portable")
ALL = ("numpy", "torch", *PORTABLE, *CUDA)
ONE_PER_PATH = ("numpy", "torch-portable", CUDA[0])
TORCH = tuple(name for name in ALL if "torch" in name)


def on(*names):
    """Run a test that takes the `backend` fixture on these kinds only."""
    return pytest.mark.parametrize("backend", names, indirect=True)


every_path = on(*ONE_PER_PATH, "strict", "torch")


@dataclass
class Backend:
    name: str
    sample: Any
    driver: Driver | None = None  # The emulator, with its list of `launches`.

    def array(self, values, dtype=None):
        """Host values as an array of this kind."""
        host = np.array(values, dtype=dtype, order="C")
        return libraries.library(self.sample).from_host(host, device(self.sample))

    def host(self, array):
        """A result as a NumPy array, having checked that it stayed on this kind's device."""
        assert type(array) is type(self.sample), f"{self.name} gave a {type(array)}"
        assert device(array) == device(self.sample)
        return to_host(array)

    def capture(self, call):
        """On a real card: record the call in a graph. Returns its result, and what replays it."""
        if self.name == "cupy":
            import cupy

            # A replay writes to the call's temporaries again, so no other array may be given their memory.
            stream, pool = cupy.cuda.get_current_stream(), cupy.cuda.MemoryPool()
            stream.begin_capture()
            try:
                with cupy.cuda.using_allocator(pool.malloc):
                    result = call()
            finally:
                graph = stream.end_capture()
            return result, lambda kept_alive=pool: graph.launch(stream)
        import torch

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = call()
        return result, graph.replay


@cache
def _driver(reverse):
    return Driver(reverse=reverse)


@contextmanager
def _emulated(kind, library, driver):
    driver.launches.clear()
    with (
        mock.patch.dict(libraries.known, {kind: library(driver)}),
        mock.patch.object(launcher, "load_cupy", return_value=driver),
        mock.patch.object(devices, "_load_driver"),
        gs.config(kernels="require"),
    ):
        yield


@contextmanager
def use(name):
    """Set up one kind of array. Property-based tests call this in place of the fixture."""
    if name == "numpy":
        with gs.config(kernels="require"):
            yield Backend(name, np.zeros(1))
    elif name == "strict":
        import array_api_strict as strict

        with gs.config(kernels="auto"):
            yield Backend(name, strict.zeros(1, device=strict.Device("device1")))
    elif name == "emulated-cupy":
        with _emulated(memory.DeviceArray, memory.EmulatedCuPy, _driver(False)):
            yield Backend(name, memory.DeviceArray(np.zeros(1)), _driver(False))
    elif name == "cupy":
        import cupy

        if os.environ.get("GPUSHIFT_TEST_POOL") == "0":
            cupy.cuda.set_allocator(None)
        with cupy.cuda.Stream(non_blocking=True), gs.config(kernels="require"):
            yield Backend(name, cupy.zeros(1))
    else:
        with _use_torch(name) as backend:
            yield backend


@contextmanager
def _use_torch(name):
    import torch

    torch.set_num_threads(1)  # Its idle threads spin, which starves tests running beside it.
    if name == "emulated-torch":
        from tests.emulator import tensors

        with _emulated(torch.Tensor, tensors.EmulatedTorch, _driver(True)), tensors.LikeCuda():
            yield Backend(name, torch.zeros(1), _driver(True))
    elif name == "torch-cuda":
        # Held to an older card's shared memory, while the CuPy tests use all that this one has.
        older = launcher._limits(launcher.load_cupy(), 0)._replace(shared_bytes=64 * 1024)
        with (
            torch.cuda.stream(torch.cuda.Stream()),
            mock.patch.object(launcher, "_limits", return_value=older),
            gs.config(kernels="require"),
        ):
            yield Backend(name, torch.zeros(1, device="cuda"))
    else:
        with gs.config(kernels={"torch": "require", "torch-portable": "off"}[name]):
            yield Backend(name, torch.zeros(1))
