"""Gradients of linear ops under torch, through the same fast paths as the ops."""

from collections.abc import Callable
from functools import cache
from typing import Any

from gpushift.backend.arrays import needs_gradient
from gpushift.backend.libraries import Array

Map = Callable[..., Array]


def linear(array: Array, forward: Map, adjoint: Map, *settings: Any) -> Array:
    """`forward(array, *settings)`, recorded for autograd to any order if the array needs it."""
    if needs_gradient(array):
        return _function().apply(array, forward, adjoint, settings)
    return forward(array, *settings)


@cache
def _function() -> Any:
    import torch

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, array: Array, forward: Map, adjoint: Map, settings: Any) -> Array:
            context.maps = adjoint, forward, *settings
            # Autograd forbids later edits in place to a view made in here.
            return forward(array.detach(), *settings).detach()

        @staticmethod
        def backward(context: Any, gradient: Array) -> tuple[Array, None, None, None]:
            return linear(gradient, *context.maps), None, None, None

    return Linear
