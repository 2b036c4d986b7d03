"""Climbing a density on the graph of nearest neighbors, and the saddles between its basins."""

from gpushift.backend.dispatch import op
from gpushift.ops.knn_graph import portable
from gpushift.ops.knn_graph.portable import DensityGraph

__all__ = ["DensityGraph", "climb_graph", "measure_saddles"]

climb_graph = op(portable.climb_graph)
measure_saddles = op(portable.measure_saddles)
