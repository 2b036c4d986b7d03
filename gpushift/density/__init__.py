"""Kernel density estimation."""

from gpushift.density.accumulator import DensityAccumulator
from gpushift.density.batch import DensityBatch, kde_batch
from gpushift.density.estimate import kde
from gpushift.density.result import Density
from gpushift.density.selectors.select import select_bandwidth

__all__ = ["Density", "DensityAccumulator", "DensityBatch", "kde", "kde_batch", "select_bandwidth"]
