"""Linear binning under torch's autograd: the fast op forward, and its adjoint backward."""

from typing import Any

import torch

from gpushift.backend.libraries import Array
from gpushift.ops.binning import bin_linear
from gpushift.ops.binning.portable import Lattice, gather, linear


class LinearBinning(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, points: Array, weights: Array | None, lattice: Lattice) -> tuple[Array, int]:
        context.save_for_backward(points, weights)
        context.lattice = lattice
        return bin_linear(points, weights, lattice)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, slope: Array, _: None) -> tuple[Array, Array | None, None]:
        points, weights = context.saved_tensors
        with torch.enable_grad():
            points = points.detach().to(slope.dtype).requires_grad_()
            heights = gather(points, slope, context.lattice, linear)
        pull = torch.ones_like(heights) if weights is None else weights.to(slope.dtype)
        return (
            torch.autograd.grad(heights, points, pull)[0],
            None if weights is None else heights.detach(),
            None,
        )
