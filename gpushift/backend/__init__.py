"""Array libraries, dispatch, threads and the CUDA launcher."""

from gpushift.backend.devices import info, to_device
from gpushift.backend.settings import config

__all__ = ["config", "info", "to_device"]
