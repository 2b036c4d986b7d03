"""`kde` and `select_bandwidth`: the in-memory steps, on a `DaskSource`."""

from typing import Any

import dask
import dask.array as da

from gpushift import density
from gpushift.backend.libraries import Array
from gpushift.density.dataset import Dataset
from gpushift.density.estimate import estimate_density
from gpushift.density.result import Density
from gpushift.density.selectors.select import select_for_kernel
from gpushift.distributed.arguments import with_signature_of
from gpushift.distributed.point_blocks import PointBlocks
from gpushift.distributed.source import DaskSource

_MAX_GATHERED_ROWS = 2**14  # So few are summed exactly, again and again, which is quicker in one place.


@with_signature_of(density.kde)
def kde(points: da.Array, bandwidth: Any, weights: Any, **options: Any) -> Density:
    blocks = PointBlocks.from_arrays(points, weights)
    source = DaskSource(blocks)
    if options["adaptive"] or source.count <= _MAX_GATHERED_ROWS:
        source.check_fits("an adaptive estimate")
        points, weights = dask.compute(points, blocks.weights)
        return density.kde(points, bandwidth, weights=weights, **options)
    return estimate_density(Dataset(source), bandwidth, source.like, is_flat=points.ndim == 1, **options)


@with_signature_of(density.select_bandwidth)
def select_bandwidth(points: da.Array, method: str, weights: Any, kernel: str) -> float | Array:
    source = DaskSource(PointBlocks.from_arrays(points, weights))
    return select_for_kernel(Dataset(source), method, kernel, source.like)
