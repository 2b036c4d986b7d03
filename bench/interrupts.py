"""How long Ctrl-C may have to wait in each public call, and the call's peak memory, on large inputs."""

import argparse
import re
import signal
import time
import tracemalloc
from collections.abc import Callable

import numpy as np

from bench.calls import CALLS
from bench.cases.calls import QUICK_SIZE

_TIMER_SECONDS = 0.01


def measure_waits(run: Callable[[], object]) -> tuple[float, float]:
    """The call's seconds, and the longest stretch of them in which Python ran no signal handler."""
    times = [time.perf_counter()]
    previous = signal.signal(signal.SIGALRM, lambda *_: times.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, _TIMER_SECONDS, _TIMER_SECONDS)
    try:
        run()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    times.append(time.perf_counter())
    return times[-1] - times[0], float(np.diff(times).max())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.interrupts", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="measure the calls whose name matches this")
    parser.add_argument("--times", type=int, default=4, help="the input's size over the one that is named")
    options = parser.parse_args()
    print(f"| Call, on {options.times}× the input | Seconds | Longest wait | Peak MB |\n|---|--:|--:|--:|")
    for call in (call for call in CALLS if re.search(options.pattern, call.name)):
        call.start(np.asarray, min(QUICK_SIZE, call.size))()  # Compiles.
        run = call.start(np.asarray, options.times * call.size)
        tracemalloc.start()
        seconds, wait = measure_waits(run)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"| {call.name} | {seconds:.2f} | {wait:.2f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
