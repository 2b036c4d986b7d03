"""Host data sent to the GPU and the result fetched back, beside staying on the CPU, at rising sizes."""

from functools import partial

import gpushift as gs
from bench.jobs import JOBS
from bench.timing import Case


def cases(setting):
    def round_trip(call, host):
        return gs.to_device(call(setting.array(host)), "cpu")

    for job in JOBS if setting.device == "cuda" or setting.quick else ():
        for size in [5000] if setting.quick else [job.size // 40, job.size // 8, job.size, job.size * 8]:
            host = job.make(size)
            yield Case(
                f"{job.name} of {size:,}, with transfers",
                partial(round_trip, job.prepare(setting.array(host)), host),
                {"gpushift on the CPU": partial(job.prepare(host), host)},
            )
