"""Stands in for the part of CuPy that the launcher uses, as a card with sm_75's limits."""

import ctypes
import math
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from tests.emulator import compilers
from tests.emulator.compilers import KernelFault
from tests.emulator.memory import DeviceArray

executed = set()  # The names of the kernels that this process has run.
_one_launch_at_a_time = threading.Lock()


class Driver:
    def __init__(self, *, reverse, has_headers=True):
        self.reverse = reverse
        self.attributes = {"MaxSharedMemoryPerBlockOptin": 64 * 1024, "MultiProcessorCount": 2}
        self.has_headers = has_headers
        card = {"name": b"Emulated", "totalGlobalMem": 2**34, "major": 7, "minor": 5}
        runtime = SimpleNamespace(
            getDeviceCount=lambda: 1, getDevice=lambda: 0, getDeviceProperties=lambda _: card
        )
        self.cuda = SimpleNamespace(Device=lambda card: _Device(self.attributes), runtime=runtime)
        self.launches = []  # The kernels' expressions, in order.
        self._pending = threading.local()

    def register(self, host):
        """Tell the next launch about one of its arrays, given as a NumPy view, and return the address."""
        vars(self._pending).setdefault("arrays", []).append(host)
        return host.ctypes.data

    def empty(self, shape):
        if not self.has_headers:  # The real one fails at the first kernel, which is one call later.
            raise RuntimeError("Failed to find CUDA headers.")
        return DeviceArray(np.empty(shape))

    def take_arrays(self):
        return vars(self._pending).pop("arrays", [])

    def RawModule(self, *, code, options, name_expressions):
        return SimpleNamespace(get_function=lambda expression: _Function(self, code, expression, options))


class _Device(nullcontext):
    def __init__(self, attributes):
        super().__init__()
        self.attributes = attributes


class _Function:
    def __init__(self, driver, code, expression, options):
        self.driver, self.expression = driver, expression
        self.on_card = compilers.for_cards(code, expression, options)
        self.shared_size_bytes = self.on_card["static_shared"]
        self.max_dynamic_shared_size_bytes = 48 * 1024 - self.shared_size_bytes
        self.module = compilers.for_cpu(code, expression)
        described, layout = (ctypes.c_int * 256)(), (ctypes.c_size_t * 3)()
        count = self.module.describe(described, layout)
        self.parameters = [(chr(described[2 * i]), described[2 * i + 1]) for i in range(count)]
        self.ranges = [layout[0], layout[1] - layout[0], layout[1], layout[2] - layout[1]]

    def __call__(self, grid, block, args, *, shared_mem=0):
        arrays = self.driver.take_arrays()
        grid, block = ((*size, 1, 1)[:3] for size in (grid, block))
        self._check_shape(grid, block, shared_mem)
        values = [np.array(arg) for arg in args]
        self._check_arguments(values, arrays)
        ranges = self.ranges + [number for array in arrays for number in (array.ctypes.data, array.nbytes)]
        error = ctypes.create_string_buffer(256)
        with _one_launch_at_a_time:
            failed = compilers.runtime().launch(
                self.module.run,
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
                (ctypes.c_uint * 6)(*grid, *block),
                ctypes.c_size_t(shared_mem),
                (ctypes.c_size_t * len(ranges))(*ranges),
                len(ranges) // 2,
                self.driver.reverse,
                error,
            )
        self._require(not failed, error.value.decode())
        self.driver.launches.append(self.expression)
        executed.add(self.expression.partition("<")[0])

    def _require(self, condition, complaint):
        if not condition:
            raise KernelFault(f"{self.expression}: {complaint}")

    def _check_shape(self, grid, block, shared):
        threads = math.prod(block)
        self._require(min(grid) > 0 and grid[0] < 2**31 and max(grid[1:]) < 2**16, f"illegal grid {grid}")
        self._require(
            0 < threads <= self.on_card["most_threads"] and block[2] <= 64, f"illegal block {block}"
        )
        registers = -(-threads // 32) * 32 * -(-self.on_card["registers"] // 8) * 8
        self._require(registers <= 65536, f"a block of {threads} needs too many registers")
        self._require(shared <= self.max_dynamic_shared_size_bytes, f"{shared} bytes of shared memory")

    def _check_arguments(self, values, arrays):
        widths = [value.nbytes for value in values]
        wanted = self.on_card["widths"]
        self._require(widths == wanted, f"argument widths are {widths}, but the PTX takes {wanted}")
        remaining = list(arrays)
        for place, (value, (kind, size)) in enumerate(zip(values, self.parameters, strict=True)):
            if kind.islower():
                matches = kind == {"f": "f", "V": "s"}.get(value.dtype.kind, "i")
            elif value.dtype == np.uintp and value == 0:
                matches = True
            else:
                while remaining and remaining[0].ctypes.data != value:
                    remaining.pop(0)
                self._require(remaining, f"argument {place} is not an array")
                dtype = remaining.pop(0).dtype
                matches = kind == "S" or (kind == "F", size) == (dtype.kind == "f", dtype.itemsize)
            self._require(matches, f"argument {place} has the wrong type")
