"""Decorators for the parts of a Numba kernel that is many calls deep.

Numba optimises each function together with all that it calls, and makes machine code of the lot, so the
innermost ones go through LLVM once for every level above them. These parts go through it only with their
kernel. They must not allocate, and Python cannot call them.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkedOnly(JITCodeLibrary):
    codegen = SimpleNamespace(set_env=lambda name, env: None)  # There is no machine code to tell of it.

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _PartCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        super().__init__(typing, target, _LinkedOnly(target.codegen(), "part"), *others)


_part = partial(
    numba.njit,
    pipeline_class=_PartCompiler,
    error_model="numpy",
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)
step: Any = _part(fastmath={"contract"})
inline: Any = _part(forceinline=True)
