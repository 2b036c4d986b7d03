"""What ten times the input costs in time and memory on the CPU: python -m bench.scaling"""

import tracemalloc
from functools import partial

from bench import results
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
    return {"size": size, "ms": timed["gpushift"]["median_ms"], "peak_bytes": peak}


def main():
    figures = {}
    print("| Job | Size | Time, ms | Peak, MB | Time at 10× | Memory at 10× |\n|---|--:|--:|--:|--:|--:|")
    for job in JOBS:
        usual, large = figures[job.name] = cost(job, job.size), cost(job, 10 * job.size)
        growth = " | ".join(f"{large[key] / usual[key]:.1f}×" for key in ("ms", "peak_bytes"))
        print(
            f"| {job.name} | {job.size:,} | {usual['ms']:.3g} | {usual['peak_bytes'] / 1e6:.1f} | {growth} |"
        )
    results.save("scaling-cpu", {"jobs": figures})


if __name__ == "__main__":
    main()
