"""The CUDA C for what kernels share with Python, so that each constant, enum and struct is written once."""

from collections.abc import Iterable
from typing import Any

import numpy as np

C_TYPES = {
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


def declare_constant(name: str, value: int | float) -> str:
    """An `int`, or a `float` in single precision."""
    return f"constexpr {'int' if isinstance(value, int) else 'float'} {name} = {value!r};"


def declare_enum(name: str, members: Iterable[str]) -> str:
    """The members are in capitals, and each has the value of its index."""
    return f"enum {name} {{ {', '.join(member.upper() for member in members)} }};"


class Struct:
    """A struct that a kernel takes by value. `str` gives its declaration, and a call packs its fields.

    A field is a NumPy type such as ``"i4"`` or ``"(3, 2)f8"``, or another `Struct`, declared before it.

    >>> span = Struct("Span", first="i8", steps="2f4")
    >>> print(span)
    struct Span { long long first; float steps[2]; };
    >>> span(first=1, steps=(2, 3)).nbytes
    16
    """

    def __init__(self, name: str, /, **fields: "str | Struct") -> None:
        self.name, self._fields = name, fields
        types = [(key, kind.dtype if isinstance(kind, Struct) else kind) for key, kind in fields.items()]
        self.dtype: np.dtype = np.dtype(types, align=True)
        self._opaque = np.dtype(f"V{self.dtype.itemsize}")

    def __str__(self) -> str:
        members = []
        for key, kind in self._fields.items():
            field = self.dtype[key]
            element = kind.name if isinstance(kind, Struct) else C_TYPES[field.base.name]
            members.append(f"{element} {key}{''.join(f'[{length}]' for length in field.shape)};")
        return f"struct {self.name} {{ {' '.join(members)} }};"

    def __call__(self, **values: Any) -> np.ndarray:
        """The struct's bytes, as a kernel's argument. An inner struct is a tuple of its fields."""
        if values.keys() != self._fields.keys():
            raise TypeError(f"{self.name} takes {', '.join(self._fields)}, not {', '.join(values)}")
        # Viewed as plain bytes, since CuPy would spend a microsecond on each named field.
        return np.array([tuple(map(values.get, self._fields))], self.dtype).view(self._opaque)
