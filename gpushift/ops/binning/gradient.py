"""Linear binning under torch's autograd: the fast op forward, and its adjoint backward."""

from collections.abc import Callable
from typing import Any

import torch

from gpushift.backend.libraries import Array
from gpushift.ops.binning.portable import Lattice, gather_from_lattice, linear_stencil


class LinearBinning(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        points: Array,
        weights: Array | None,
        lattice: Lattice,
        bin_linear: Callable[..., tuple[Array, int]],
    ) -> tuple[Array, int]:
        context.save_for_backward(points, weights)
        context.lattice = lattice
        return bin_linear(points, weights, lattice)

    @staticmethod
    def backward(context: Any, gradient: Array, _: None) -> tuple[Array, Array | None, None, None]:
        points, weights = context.saved_tensors
        is_recorded = torch.is_grad_enabled()  # For a derivative of higher order.
        with torch.enable_grad():
            points = (points if is_recorded else points.detach()).to(gradient.dtype)
            points = points if points.requires_grad else points.detach().requires_grad_()
            heights = gather_from_lattice(points, gradient, context.lattice, linear_stencil)
        masses = torch.ones_like(heights) if weights is None else weights.to(gradient.dtype)
        return (
            torch.autograd.grad(heights, points, masses, create_graph=is_recorded)[0],
            None if weights is None else heights if is_recorded else heights.detach(),
            None,
            None,
        )
