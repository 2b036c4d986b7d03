"""Sums over the regions of a label image, and along the borders between them."""

from gpushift.backend.dispatch import op
from gpushift.ops.region_sums import portable
from gpushift.ops.region_sums.portable import KEY, LENGTH, STRENGTH, WEIGHT, pack_keys, unpack_keys

__all__ = [
    "KEY",
    "LENGTH",
    "STRENGTH",
    "WEIGHT",
    "find_saddles",
    "pack_keys",
    "sum_borders",
    "sum_regions",
    "unpack_keys",
]

find_saddles = op(portable.find_saddles)
sum_borders = op(portable.sum_borders)
sum_regions = op(portable.sum_regions)
