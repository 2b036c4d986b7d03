"""One module a topic. Each has `cases(setting)`, which yields `bench.timing.Case` objects."""

import pkgutil

_CPU_ONLY = {"command", "dask", "shapes"}


def topics(on_gpu=False):
    found = [module.name for module in pkgutil.iter_modules(__path__)]
    return [topic for topic in found if not (on_gpu and topic in _CPU_ONLY)]
