"""The one door to CUDA: compile a kernel, check its arguments, launch it on the caller's stream."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import dtype_name
from gpushift.backend.libraries import Array, library

OPTIONS = ("--std=c++17",)
_SHARED_WITHOUT_OPT_IN = 32 * 1024  # The limit is 48 KB less the kernel's static share.
_NUMBERS = (np.generic, int, float)
_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}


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
    return _C_TYPES[dtype_name(array)]


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)


def limits(array: Array) -> Limits:
    """What the array's card allows."""
    return _limits(load_cupy(), library(array).card(array))


@cache
def _limits(cupy: Any, card: int) -> Limits:
    attributes = cupy.cuda.Device(card).attributes
    return Limits(attributes["MaxSharedMemoryPerBlockOptin"], attributes["MultiProcessorCount"])


@cache
def _compiled(cupy: Any, card: int, file: str, expression: str, declarations: str) -> Any:
    module = cupy.RawModule(code=declarations + source(file), options=OPTIONS, name_expressions=[expression])
    return module.get_function(expression)


@lru_cache(maxsize=None, typed=True)
def _expression(name: str, *template: str | int | bool) -> str:
    words = [str(word).lower() if isinstance(word, bool) else str(word) for word in template]
    return f"{name}<{', '.join(words)}>" if words else name


class Kernel:
    """A `__global__` function in kernels/, with its template arguments.

    ``Kernel("box.cu", "rows", c_type(image), 3)(grid, block, image, out, np.int32(n), shared=4096)``

    Arguments are contiguous arrays on one card, None for a null pointer, and NumPy scalars. A
    structured scalar is a struct passed by value. Python numbers are refused: their width is unsaid.
    `declarations` go before the file's text, so that constants need not be written in both languages.
    """

    def __init__(self, file: str, name: str, *template: str | int | bool, declarations: str = "") -> None:
        self.file, self.expression, self.declarations = file, _expression(name, *template), declarations

    def __call__(
        self, grid: int | tuple[int, ...], block: int | tuple[int, ...], *args: Any, shared: int = 0
    ) -> None:
        grid = grid if isinstance(grid, tuple) else (grid,)
        block = block if isinstance(block, tuple) else (block,)
        if 0 in grid:  # CuPy would launch one block.
            return
        first = next(arg for arg in args if arg is not None and not isinstance(arg, _NUMBERS))
        owner, cupy = library(first), load_cupy()
        card = owner.card(first)
        packed = tuple([self._pack(arg, owner, card) for arg in args])
        with cupy.cuda.Device(card), owner.stream(first, cupy):
            function = _compiled(cupy, card, self.file, self.expression, self.declarations)
            if shared > _SHARED_WITHOUT_OPT_IN:
                # Always the same value, so that concurrent callers cannot lower it for each other.
                room = _limits(cupy, card).shared_bytes - function.shared_size_bytes
                function.max_dynamic_shared_size_bytes = room
            function(grid, block, packed, shared_mem=shared)

    def _pack(self, arg: Any, owner: Any, card: int) -> Any:
        if arg is None:
            return np.uintp(0)
        if isinstance(arg, _NUMBERS):
            if not isinstance(arg, np.generic):
                raise TypeError(f"{self.expression}: give {arg!r} a width, such as np.int32 or np.float32")
            # CuPy takes a struct as an array, and would spend a microsecond on each named field.
            return np.frombuffer(arg.tobytes(), f"V{arg.nbytes}") if isinstance(arg, np.void) else arg
        if library(arg).xp is not owner.xp or owner.hardware(arg) != "cuda" or owner.card(arg) != card:
            raise ValueError(
                f"{self.expression}: the arrays are not all on one GPU. "
                "CuPy works on its current one, so call gpushift inside `with array.device:`"
            )
        if owner.contiguous(arg) is not arg:
            raise ValueError(f"{self.expression}: an array of shape {tuple(arg.shape)} is not contiguous")
        return np.uintp(owner.address(arg))
