"""Between points and a regular lattice: their extent, binning them, and reading a lattice at them."""

from gpushift.backend.dispatch import op
from gpushift.backend.libraries import Array
from gpushift.ops.binning import portable
from gpushift.ops.binning.portable import Lattice, cubic_stencil

__all__ = [
    "Lattice",
    "bin_linear",
    "bin_linear_with_gradient",
    "bin_quadratic",
    "covers",
    "cubic_stencil",
    "extent",
    "interpolate_cubic",
    "portable",
]

extent = op(portable.extent)
covers = op(portable.covers)
bin_linear = op(portable.bin_linear)
bin_quadratic = op(portable.bin_quadratic)
interpolate_cubic = op(portable.interpolate_cubic)


def bin_linear_with_gradient(points: Array, weights: Array | None, lattice: Lattice) -> tuple[Array, int]:
    """`bin_linear` of tensors, recorded for autograd."""
    from gpushift.ops.binning.gradient import LinearBinning  # It imports torch.

    return LinearBinning.apply(points, weights, lattice, bin_linear)
