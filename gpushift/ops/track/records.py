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

RecordLayout = dict[str, tuple[int, ...]]  # Each field's shape, in the order they lie in memory.


def record_length(layout: RecordLayout) -> int:
    return sum(map(math.prod, layout.values()))


def split_fields(rows: Array, layout: RecordLayout) -> SimpleNamespace:
    """Views that split the last axis. Assign to `field[...]` to write through them."""
    xp, views, start = namespace(rows), {}, 0
    for name, shape in layout.items():
        stop = start + math.prod(shape)
        flat, start = rows[..., slice(start, stop) if shape else start], stop
        views[name] = xp.reshape(flat, (*rows.shape[:-1], *shape)) if len(shape) > 1 else flat
    return SimpleNamespace(**views)


def join_fields(arrays: dict[str, Any], layout: RecordLayout) -> np.ndarray:
    """The float32 rows that `split_fields` would split into these arrays."""
    columns = [np.reshape(arrays[name], (-1, math.prod(shape))) for name, shape in layout.items()]
    return np.concatenate(columns, axis=1, dtype=np.float32)


def record_type(layout: RecordLayout, dtype: DTypeLike = np.float32) -> np.dtype:
    """The NumPy record, in which a field of several axes is flattened to one."""
    return np.dtype(
        [(name, dtype, shape and (math.prod(shape),)) for name, shape in layout.items()], align=True
    )


def declare_records(names: dict[str, Any]) -> str:
    """The CUDA C for those of these that have capital names: numbers as constants, layouts as structs."""
    lines = []
    for name, value in names.items():
        if name.isupper() and isinstance(value, int | float):
            lines.append(declare_constant(name, value))
        elif name.isupper() and isinstance(value, dict):
            lines += [f"struct {name.title()} {{", *starmap(_declare_member, value.items()), "};"]
    return "\n".join([*lines, ""])


def _declare_member(name: str, shape: tuple[int, ...]) -> str:
    """A member of several axes is flattened, but keeps a last axis of 2 as a float2."""
    kind, outer = ("float2", shape[:-1]) if shape[1:][-1:] == (2,) else ("float", shape)
    return f"    {kind} {name}[{math.prod(outer)}];" if outer else f"    {kind} {name};"


def read_records(rows: np.ndarray, layout: RecordLayout) -> list[SimpleNamespace]:
    """Host rows as objects of Python numbers and lists, on which scalar code runs fastest."""
    columns = [field.tolist() for field in vars(split_fields(rows, layout)).values()]
    return [
        SimpleNamespace(**dict(zip(layout, values, strict=True))) for values in zip(*columns, strict=True)
    ]


def write_records(records: list[SimpleNamespace], layout: RecordLayout) -> np.ndarray:
    """The inverse of `read_records`."""
    return join_fields({name: [getattr(record, name) for record in records] for name in layout}, layout)
