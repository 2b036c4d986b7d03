"""One layout of floats, as each twin sees it: views of an array, a NumPy record or a C struct."""

import math
from itertools import starmap
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpushift.backend.arrays import namespace
from gpushift.backend.declarations import declare_constant
from gpushift.backend.libraries import Array

Layout = dict[str, tuple[int, ...]]  # Each field's shape, in the order they lie in memory.


def length(layout: Layout) -> int:
    return sum(map(math.prod, layout.values()))


def fields(rows: Array, layout: Layout) -> SimpleNamespace:
    """Views that split the last axis. Assign to `field[...]` to write through them."""
    xp, views, start = namespace(rows), {}, 0
    for name, shape in layout.items():
        stop = start + math.prod(shape)
        flat, start = rows[..., slice(start, stop) if shape else start], stop
        views[name] = xp.reshape(flat, (*rows.shape[:-1], *shape)) if len(shape) > 1 else flat
    return SimpleNamespace(**views)


def record_type(layout: Layout, dtype: DTypeLike = np.float32) -> np.dtype:
    """Its arrays are flat."""
    return np.dtype(
        [(name, dtype, shape and (math.prod(shape),)) for name, shape in layout.items()], align=True
    )


def declarations(names: dict[str, Any]) -> str:
    """The CUDA C for those of these that have capital names: numbers as constants, layouts as structs."""
    lines = []
    for name, value in names.items():
        if name.isupper() and isinstance(value, int | float):
            lines.append(declare_constant(name, value))
        elif name.isupper() and isinstance(value, dict):
            lines += [f"struct {name.title()} {{", *starmap(_member, value.items()), "};"]
    return "\n".join([*lines, ""])


def _member(name: str, shape: tuple[int, ...]) -> str:
    """Arrays are flat, but a last axis of 2 makes a float2."""
    kind, outer = ("float2", shape[:-1]) if shape[-1:] == (2,) else ("float", shape)
    return f"    {kind} {name}[{math.prod(outer)}];" if outer else f"    {kind} {name};"
