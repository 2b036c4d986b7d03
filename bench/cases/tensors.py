"""What a tensor costs beside the NumPy or CuPy array on the same device."""

from dataclasses import replace
from functools import partial

from bench.jobs import JOBS
from bench.timing import Case


def cases(setting):
    on_gpu = setting.device == "cuda"
    for job in JOBS:
        for size in [5000] if setting.quick else [job.size // 40, job.size]:
            host = job.make(size)
            tensor, array = (replace(setting, library=name).array(host) for name in ("torch", "numpy"))
            yield Case(
                f"{job.name} on a tensor of {size:,}",
                partial(job.prepare(tensor), tensor),
                {"CuPy array" if on_gpu else "NumPy array": partial(job.prepare(array), array)},
                target_ratio=0.8,
            )
