"""The parameters of the iteration, and what every twin derives from them."""

from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.libraries import Array
from gpushift.ops.profiles import PROFILES, KernelProfile

# Seeds within this fraction of the window's radius walk a tree together. A flat window's group is tighter,
# since it gains from the nodes that lie inside all of its members' windows.
_FLAT_GROUP_RADIUS, _SMOOTH_GROUP_RADIUS = 1 / 4, 1 / 3


class ShiftParams(NamedTuple):
    """One step moves x to Σ g·w·X / Σ g·w, where g = −k′ is the weight that `kernel` gives mean shift."""

    kernel: KernelProfile
    bandwidth: float
    tolerance: float = 1e-3  # A seed stops after a step of at most this many bandwidths.
    max_steps: int = 300
    fixed_axes: int = 0  # How many leading axes stay still.
    ridge_dimension: int = 0  # Of the ridge to stop on. The index's payload must be `outer_products`.

    @property
    def is_flat(self) -> bool:
        return self.kernel.shadow_of == "uniform"

    @property
    def profile(self) -> int:
        """The index of g in `PROFILES`: uniform, Epanechnikov, biweight or Gaussian."""
        return PROFILES.index(self.kernel.shadow_of)

    @property
    def inv_sq_bandwidth(self) -> float:
        return float(self.bandwidth) ** -2

    @property
    def sq_radius(self) -> float:
        """Beyond this squared distance, g is 0 or negligible."""
        radius = float(self.kernel.cutoff * self.bandwidth)
        return radius * radius

    @property
    def sq_group_radius(self) -> float:
        return self.sq_radius * (_FLAT_GROUP_RADIUS if self.is_flat else _SMOOTH_GROUP_RADIUS) ** 2

    @property
    def sq_tolerance(self) -> float:
        """The squared length of a step that stops a seed."""
        return float(self.tolerance * self.bandwidth) ** 2

    def weigh(self, squared: Array) -> Array:
        """The weight g at these squared distances."""
        xp = namespace(squared)
        sq_radius = min(self.sq_radius, float(xp.finfo(squared.dtype).max))
        inside = cast(squared <= sq_radius, squared.dtype)
        if not self.is_flat:
            # The cap keeps exp away from denormal results, which are slow.
            squared = xp.clip(squared, None, sq_radius)
            squared *= self.inv_sq_bandwidth
            inside *= self.kernel.shift_weight(squared)
        return inside
