"""The kernel profiles k(u), u = r², that Numba (cpu_profiles.py) and CUDA (profiles.cuh) evaluate.

Array code takes them from `gpushift.core.kernels`, through `KernelProfile`.
"""

from collections.abc import Hashable
from typing import Protocol

from gpushift.backend.libraries import Array

# A twin gets a profile as its index here. Those after "exponential" are 0 beyond u = 1, and those from
# "uniform" on are (1 − u)ᵖ for p = 0 to 3.
PROFILES = (
    "gaussian",
    "exponential",
    "triangular",
    "cosine",
    "uniform",
    "epanechnikov",
    "biweight",
    "triweight",
)


class KernelProfile(Hashable, Protocol):
    """What the ops read of a `gpushift.core.kernels.RadialKernel`."""

    @property
    def name(self) -> str: ...
    @property
    def shadow_of(self) -> str | None: ...
    @property
    def cutoff(self) -> float: ...
    def log_profile(self, squared: Array) -> Array: ...
    def shift_weight(self, squared: Array) -> Array: ...
