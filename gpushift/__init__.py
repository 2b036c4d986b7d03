"""Mean shift, kernel density, box blur and ranklets on NumPy, CuPy and torch."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.1.0"

_FEATURES = ("backend", "filters", "density", "clustering", "segmentation", "tracking")


def __getattr__(name: str) -> Any:
    # Loading on first use keeps `gpushift --help` quick.
    if not name.startswith("_") and name.isidentifier() and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    for feature in () if name.startswith("_") else _FEATURES:
        module = import_module(f"{__name__}.{feature}")
        if name in module.__all__:
            globals()[name] = getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
