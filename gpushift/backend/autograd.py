"""Gradients of linear ops under torch, through the same fast paths as the ops."""

from functools import cache
from typing import Any, Protocol

from gpushift.backend.arrays import needs_gradient
from gpushift.backend.libraries import Array


class LinearMap(Protocol):
    @property
    def parameters(self) -> Array | None:
        """A tensor on which the map depends, if that needs a gradient."""

    def run(self, array: Array, /) -> Array: ...

    def run_adjoint(self, array: Array, /) -> Array: ...

    def differentiate(self, left: Array, right: Array) -> Array:
        """The gradient of Σ left · run(right) with respect to `parameters`, in recorded operations."""


def apply_linear(linear: LinearMap, array: Array, *, adjoint: bool = False) -> Array:
    """Run the map or its adjoint, recorded for autograd to any order if that is needed."""
    if needs_gradient(array) or needs_gradient(linear.parameters):
        return _define_function().apply(array, linear.parameters, linear, adjoint)
    return linear.run_adjoint(array) if adjoint else linear.run(array)


@cache
def _define_function() -> Any:
    import torch

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, array: Array, _: Array | None, linear: LinearMap, adjoint: bool) -> Array:
            context.linear, context.adjoint = linear, adjoint
            if context.needs_input_grad[1]:
                context.save_for_backward(array)
            # Autograd forbids later edits in place to a view made in here.
            return apply_linear(linear, array.detach(), adjoint=adjoint).detach()

        @staticmethod
        def backward(context: Any, gradient: Array) -> tuple[Array | None, Array | None, None, None]:
            linear, for_array, for_parameters = context.linear, None, None
            if context.needs_input_grad[0]:
                for_array = apply_linear(linear, gradient, adjoint=not context.adjoint)
            if context.needs_input_grad[1]:
                pair = gradient, context.saved_tensors[0]
                for_parameters = linear.differentiate(*(pair[::-1] if context.adjoint else pair))
            return for_array, for_parameters, None, None

    return Linear
