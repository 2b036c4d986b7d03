"""The CUDA launcher: compile a kernel, check its arguments, and launch it on the caller's stream."""

import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import dtype_name
from gpushift.backend.declarations import C_TYPES, Struct, declare_constant
from gpushift.backend.libraries import Array, library
from gpushift.backend.settings import progress_reporter

WARP = 32
OPTIONS = ("--std=c++17",)
_MAX_NANOSECONDS_PER_LAUNCH = 2.5e8  # Windows resets a card whose launch takes two seconds.
_LAUNCHES_PER_WAIT = 4  # Ctrl-C cannot interrupt a wait, so the queue is kept to about a second.
_SHARED_WITHOUT_OPT_IN = 32 * 1024  # The limit is 48 KB less the kernel's static shared memory.
_NULL = np.uintp(0)


class Limits(NamedTuple):
    shared_bytes: int
    multiprocessors: int


@cache
def load_cupy() -> Any:
    """The CuPy module, or None where it is not installed."""
    try:
        import cupy
    except ModuleNotFoundError as error:
        if error.name != "cupy":
            raise
        return None
    return cupy


def source_folder() -> Path:
    package = Path(__file__).parents[1]
    return package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"


def source(file: str) -> str:
    """A file's text with its headers pasted in once each, since CuPy's cache ignores their edits."""
    seen = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (source_folder() / name).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: expand(match[1]), text, flags=re.MULTILINE)

    return expand(file)


def c_type(array: Array) -> str:
    """The C name of an array's element type, for use as a template argument."""
    return C_TYPES[dtype_name(array)]


def ceil_div(count: int, per_block: int) -> int:
    return -(-count // per_block)


def limits(array: Array) -> Limits:
    """What the array's card allows."""
    return _limits(load_cupy(), library(array).card(array))


@cache
def _limits(cupy: Any, card: int) -> Limits:
    attributes = cupy.cuda.Device(card).attributes
    return Limits(attributes["MaxSharedMemoryPerBlockOptin"], attributes["MultiProcessorCount"])


class Launch(NamedTuple):
    """All of a launch but its arrays, for ops that cache their plans."""

    kernel: "CudaKernel"
    grid: int
    block: tuple[int, ...]
    shared: int
    params: np.ndarray


class Module:
    """A file in kernels/, after the enums, structs and constants that it shares with Python.

    ``Module("box.cu", BORDER, PARAMS, MAX_THREADS=512).kernel("box_lines", "float", 3)`` is the
    function `box_lines<float, 3>`.
    """

    def __init__(self, file: str, *declarations: str | Struct, **constants: int | float) -> None:
        lines = [declare_constant(*item) for item in ({"WARP": WARP} | constants).items()]
        self.file, self.declarations = file, "\n".join([*lines, *map(str, declarations), ""])
        self._kernels: dict[tuple[Any, ...], CudaKernel] = {}

    def kernel(self, *name_and_template: str | int | bool) -> "CudaKernel":
        if name_and_template not in self._kernels:
            name, *words = (str(w).lower() if isinstance(w, bool) else str(w) for w in name_and_template)
            self._kernels[name_and_template] = CudaKernel(
                self, f"{name}<{', '.join(words)}>" if words else name
            )
        return self._kernels[name_and_template]


class CudaKernel:
    """A `__global__` function, launched as ``kernel(grid, block, image, out, np.int32(n), shared=4096)``.

    Arguments are contiguous arrays on one card, of which the first argument is one; None for a null
    pointer; NumPy scalars; and filled `Struct`s. Python numbers are refused, as they have no width.
    """

    def __init__(self, module: Module, expression: str) -> None:
        self.module, self.expression = module, expression

    def __call__(
        self, grid: int | tuple[int, ...], block: int | tuple[int, ...], *args: Any, shared: int = 0
    ) -> None:
        grid = grid if isinstance(grid, tuple) else (grid,)
        block = block if isinstance(block, tuple) else (block,)
        if 0 in grid:  # CuPy would launch one block.
            return
        owner, cupy = library(args[0]), load_cupy()
        card = owner.card(args[0])
        if cupy.cuda.runtime.getDevice() != card:
            with cupy.cuda.Device(card):
                self(grid, block, *args, shared=shared)
            return
        packed = tuple([self._pack(arg, owner, card) for arg in args])
        function = _compile(cupy, card, self, shared > _SHARED_WITHOUT_OPT_IN)
        with owner.stream(card, cupy):
            function(grid, block, packed, shared_mem=shared)

    def in_pieces(self, blocks: int, block: int | tuple[int, ...], *args: Any, nanoseconds: float) -> None:
        """Launch a grid in parts, if it may take long. The kernel's last argument is its first block.

        `nanoseconds` is a rough cost of the whole grid on a small desktop card.
        """
        pieces, report = min(blocks, int(nanoseconds // _MAX_NANOSECONDS_PER_LAUNCH) + 1), progress_reporter()
        for piece in range(pieces):
            first, last = blocks * piece // pieces, blocks * (piece + 1) // pieces
            self(last - first, block, *args, np.int32(first))
            if pieces > _LAUNCHES_PER_WAIT and (pieces - 1 - piece) % _LAUNCHES_PER_WAIT == 0:
                args[0][(0,) * args[0].ndim].item()  # synchronize
                if report:
                    report(last / blocks)

    def _pack(self, arg: Any, owner: Any, card: int) -> Any:
        if isinstance(arg, np.generic) or (type(arg) is np.ndarray and arg.dtype.kind == "V"):
            return arg
        if arg is None:
            return _NULL
        if isinstance(arg, int | float):
            raise TypeError(f"{self.expression}: give {arg!r} a width, such as np.int32 or np.float32")
        if library(arg).xp is not owner.xp or owner.card(arg) != card:
            raise ValueError(
                f"{self.expression}: the arrays are not all on one GPU. "
                "CuPy works on its current one, so call gpushift inside `with array.device:`"
            )
        if owner.contiguous(arg) is not arg:
            raise ValueError(f"{self.expression}: an array of shape {tuple(arg.shape)} is not contiguous")
        return owner.pointer(arg)


@cache
def _compile(cupy: Any, card: int, kernel: CudaKernel, needs_much_shared: bool) -> Any:
    code = kernel.module.declarations + source(kernel.module.file)
    module = cupy.RawModule(code=code, options=OPTIONS, name_expressions=[kernel.expression])
    function = module.get_function(kernel.expression)
    if needs_much_shared:  # Once, and to the card's limit, so that callers cannot lower it for each other.
        limit = cupy.cuda.Device(card).attributes["MaxSharedMemoryPerBlockOptin"]
        function.max_dynamic_shared_size_bytes = limit - function.shared_size_bytes
    return function
