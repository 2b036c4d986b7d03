"""Every public call at full size, with no peers."""

from functools import cache, partial

from bench.calls import CALLS
from bench.timing import Case

QUICK_SIZE = 1000


def cases(setting):
    for call in CALLS:
        start = cache(partial(call.start, setting.array, QUICK_SIZE if setting.quick else call.size))
        yield Case(call.name, lambda start=start: start()(), target_ms=call.target_ms)
