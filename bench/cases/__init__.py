"""One module a topic. Each has `cases(setting)`, which yields `bench.timing.Case` objects."""

import pkgutil

_CPU_ONLY = {"command", "dask", "shapes"}
_GPU_ONLY = {"calls"}


def topics(on_gpu=False):
    found = [module.name for module in pkgutil.iter_modules(__path__)]
    return [topic for topic in found if topic not in (_CPU_ONLY if on_gpu else _GPU_ONLY)]
