"""What ten times the input costs in time and memory on the CPU: python -m bench.scaling"""

import tracemalloc
from functools import partial

from bench import results, tables
from bench.jobs import JOBS
from bench.timing import Case, Setting, measure


def cost(job, size):
    data = job.make(size)
    call = partial(job.prepare(data), data)
    timed = measure(Case(job.name, call), Setting("cpu", "numpy", False, None), 0.5)
    tracemalloc.start()  # NumPy and Numba both report to it.
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return timed["gpushift"]["median_ms"], peak / 1e6


def row(job):
    (time, memory), (longer, more) = cost(job, job.size), cost(job, 10 * job.size)
    return {
        "Job": f"`{job.name}`",
        "Pixels or points": f"{job.size:,}",
        "Time, ms": f"{time:.3g}",
        "Peak, MB": f"{memory:.1f}",
        "Time at 10×": f"{longer / time:.1f}×",
        "Memory at 10×": f"{more / memory:.1f}×",
    }


def main():
    rows = [row(job) for job in JOBS]
    print(*tables.markdown(rows), sep="\n")
    results.save("scaling-cpu", {"rows": rows})


if __name__ == "__main__":
    main()
