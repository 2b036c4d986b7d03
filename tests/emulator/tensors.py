"""CPU tensors that pass for CUDA tensors: they refuse what those refuse, and divide as those do."""

from contextlib import nullcontext

import numpy as np
import torch
from array_api_compat import torch as compat_torch
from torch.overrides import TorchFunctionMode

from gpushift.backend import libraries
from tests.emulator.memory import POISON, check_eigh_batch

_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
_ARITHMETIC = {"where", "add", "sub", "mul", "div", "sort", "argsort", "flip", "amax", "amin", "clamp"}
_PRODUCTS = {"matmul", "mm", "bmm", "dot", "einsum", "tensordot"}


class LikeCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", "").strip("_"), kwargs or {}
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        if name == "cpu":
            copy = args[0].clone()
            copy.is_on_host = True
            return copy
        if name in ("array", "numpy") and not kwargs.get("force") and not hasattr(args[0], "is_on_host"):
            raise TypeError("a device tensor was taken for a host array")
        if name in _PRODUCTS and not all(t.is_floating_point() or t.is_complex() for t in tensors):
            raise NotImplementedError("CUDA has no products of integer matrices")
        if name == "linalg_eigh":
            check_eigh_batch(args[0].shape)
        if torch.are_deterministic_algorithms_enabled() and _is_nondeterministic(name, args, kwargs):
            raise RuntimeError(f"{name} on CUDA does not have a deterministic implementation")
        if name in _ARITHMETIC or (name == "getitem" and _gathers(args[1])):
            if wide := [tensor.dtype for tensor in tensors if tensor.dtype in _WIDE_UNSIGNED]:
                raise NotImplementedError(f"CUDA has no {name} for {wide[0]}")
            if name == "div" and isinstance(args[1], int | float) and args[1] and not kwargs:
                return _times_reciprocal(function, *args)
        return function(*args, **kwargs)


def _is_nondeterministic(name, args, kwargs):
    """Of the calls that `torch.use_deterministic_algorithms` lists, those that array code is apt to make."""
    if name == "median":
        return len(args) > 1 or "dim" in kwargs
    return (name == "cumsum" and args[0].is_floating_point()) or name in ("histc", "put")


def _gathers(key):
    return any(isinstance(part, torch.Tensor | list) for part in (key if isinstance(key, tuple) else (key,)))


def _times_reciprocal(function, tensor, divisor):
    multiply = torch.Tensor.mul_ if function.__name__.endswith("_") else torch.mul
    return multiply(tensor, 1 / divisor)


class _PoisonedTorch:
    def __getattr__(self, name):
        return getattr(compat_torch, name)

    def empty(self, shape, **options):
        result = compat_torch.empty(shape, **options)
        result.untyped_storage().fill_(1 if result.dtype == torch.bool else POISON)
        return result


class EmulatedTorch(libraries.Torch):
    def __init__(self, driver):
        super().__init__(_PoisonedTorch())
        self.driver = driver

    def hardware(self, array):
        return "cuda"

    def empty(self, shape, dtype, like):
        return self.xp.empty(shape, dtype=dtype)

    def pointer(self, array):
        return np.uintp(self.driver.register(array.numpy(force=True)))

    def card(self, array):
        return 0

    def stream(self, card, cupy):
        return nullcontext()
