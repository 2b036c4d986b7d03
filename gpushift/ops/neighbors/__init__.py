"""Questions about the points of a cloud near a query."""

from gpushift.backend.dispatch import op
from gpushift.ops.neighbors import portable

nearest = op(portable.nearest)
radius_holding = op(portable.radius_holding)
thin = op(portable.thin)
