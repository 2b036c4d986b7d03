"""Between points and a regular lattice: their extent, binning them, and reading a lattice at them."""

from gpushift.backend.dispatch import op
from gpushift.ops.binning import portable

extent = op(portable.extent)
covers = op(portable.covers)
bin_linear = op(portable.bin_linear)
bin_quadratic = op(portable.bin_quadratic)
interpolate_cubic = op(portable.interpolate_cubic)
