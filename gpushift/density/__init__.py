"""Kernel density estimation."""

from gpushift.density.batches import DensityBatch, kde_batch
from gpushift.density.estimate import kde
from gpushift.density.result import Density
from gpushift.density.selectors import select_bandwidth
from gpushift.density.streams import DensityAccumulator

__all__ = ["Density", "DensityAccumulator", "DensityBatch", "kde", "kde_batch", "select_bandwidth"]
