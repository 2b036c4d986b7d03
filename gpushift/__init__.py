"""Mean shift, kernel density, box blur and ranklets on NumPy, CuPy and torch."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"


def _features() -> Iterator[ModuleType]:
    for name in ("backend", "storage", "filters", "density", "clustering", "segmentation", "tracking"):
        yield import_module(f"{__name__}.{name}")


if TYPE_CHECKING:
    from gpushift.backend import *  # noqa: F403
    from gpushift.clustering import *  # noqa: F403
    from gpushift.density import *  # noqa: F403
    from gpushift.filters import *  # noqa: F403
    from gpushift.segmentation import *  # noqa: F403
    from gpushift.storage import *  # noqa: F403
    from gpushift.tracking import *  # noqa: F403
else:
    # Loading on first use keeps `gpushift --help` quick.
    def __getattr__(name: str) -> Any:
        if name == "__all__":  # A star import leaves out the names that need an extra.
            return [each for feature in _features() for each in feature.__all__ if each in vars(feature)]
        if name.isidentifier() and not name.startswith("_"):
            if find_spec(f"{__name__}.{name}"):
                return import_module(f"{__name__}.{name}")
            for feature in _features():
                if name in feature.__all__:
                    return globals().setdefault(name, getattr(feature, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for feature in _features() for name in feature.__all__)
