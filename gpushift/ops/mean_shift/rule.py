"""How seeds climb, and what every twin derives from that."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.libraries import Array

SHAPES = ("uniform", "epanechnikov", "biweight", "gaussian")  # Of g.


class Kernel(Hashable, Protocol):
    """The part of a row of the kernel table that mean shift reads."""

    @property
    def name(self) -> str: ...
    @property
    def shadow_of(self) -> str | None: ...
    @property
    def reach(self) -> float: ...
    def shift_weight(self, squared: Array) -> Array: ...


class Rule(NamedTuple):
    kernel: Kernel
    bandwidth: float
    tolerance: float = 1e-3  # A seed stops after a step of at most this many bandwidths.
    max_steps: int = 300
    fixed: int = 0  # How many leading axes stay still.
    ridge: int = 0  # The dimension of the ridge to stop on. The payload must be `second_powers`.

    @property
    def is_flat(self) -> bool:
        return self.kernel.shadow_of == "uniform"

    @property
    def shape(self) -> int:
        return SHAPES.index(self.kernel.shadow_of)

    @property
    def inverse_square(self) -> float:
        return float(self.bandwidth) ** -2

    @property
    def limit(self) -> float:
        """The window's squared radius."""
        radius = float(self.kernel.reach * self.bandwidth)
        return radius * radius

    @property
    def group_limit(self) -> float:
        """The squared distance within which the kernels let seeds walk a tree together."""
        # A wide group costs a flat window its shortcuts, where a smooth one has none to lose.
        return self.limit / (16 if self.is_flat else 9)

    @property
    def least_step(self) -> float:
        """The squared length of a step that stops a seed."""
        return float(self.tolerance * self.bandwidth) ** 2

    def weights(self, squared: Array) -> Array:
        """The weight g at these squared distances."""
        xp = namespace(squared)
        limit = min(self.limit, float(xp.finfo(squared.dtype).max))
        inside = cast(squared <= limit, squared.dtype)
        if not self.is_flat:
            # The cap keeps exp away from denormal results, which are slow.
            squared = xp.clip(squared, None, limit)
            squared *= self.inverse_square
            inside *= self.kernel.shift_weight(squared)
        return inside
