"""Nearest neighbors, the distance to the k-th, and non-maximum suppression."""

from gpushift.backend.dispatch import op
from gpushift.ops.neighbors import portable

nearest_neighbor = op(portable.nearest_neighbor)
kth_neighbor_sq_distance = op(portable.kth_neighbor_sq_distance)
radius_nms = op(portable.radius_nms)
