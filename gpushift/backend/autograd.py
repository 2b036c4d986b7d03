"""Gradients of linear ops under torch, through the same fast paths as the ops."""

from collections.abc import Callable
from functools import cache
from typing import Any

from gpushift.backend.arrays import needs_gradient
from gpushift.backend.libraries import Array

LinearMap = Callable[..., Array]


def apply_linear(array: Array, forward: LinearMap, adjoint: LinearMap, *settings: Any) -> Array:
    """`forward(array, *settings)`, recorded for autograd to any order if the array needs it."""
    if needs_gradient(array):
        return _define_function().apply(array, forward, adjoint, settings)
    return forward(array, *settings)


@cache
def _define_function() -> Any:
    import torch

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(
            context: Any, array: Array, forward: LinearMap, adjoint: LinearMap, settings: Any
        ) -> Array:
            context.maps = adjoint, forward, *settings
            # Autograd forbids later edits in place to a view made in here.
            return forward(array.detach(), *settings).detach()

        @staticmethod
        def backward(context: Any, gradient: Array) -> tuple[Array, None, None, None]:
            return apply_linear(gradient, *context.maps), None, None, None

    return Linear
