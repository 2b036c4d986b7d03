"""Check that public calls give on the GPU what they give on the CPU."""

import argparse
import re
import sys

import numpy as np

import gpushift as gs
from bench.calls import CALLS, Call
from bench.cases.calls import QUICK_SIZE
from bench.timing import emulated_if

_MAX_DIFFERENT = 1e-4  # The fraction of labels that may fall the other way at a cluster's border.


def disagreement(call: Call, size: int) -> str | None:
    found, expected = (
        np.asarray(gs.to_device(call.start(put, size)(), "cpu"))
        for put in (lambda host: gs.to_device(host, "cuda"), np.asarray)
    )
    if found.shape != expected.shape:
        return f"the shape is {found.shape}, not {expected.shape}"
    tolerance = call.tolerance * np.nanmax(abs(expected))
    different = np.mean(~np.isclose(found, expected, rtol=0, atol=tolerance, equal_nan=True))
    allowed = _MAX_DIFFERENT if expected.dtype == np.int64 else 0
    return f"{different:.2%} of the values differ by over {tolerance:.2g}" if different > allowed else None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.agreement", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="check the calls whose name matches")
    parser.add_argument("--rehearse", action="store_true", help="small inputs, on the emulator")
    options, failures = parser.parse_args(), 0
    with emulated_if(options.rehearse):
        for call in CALLS:
            if re.search(options.pattern, call.name):
                problem = disagreement(call, QUICK_SIZE if options.rehearse else call.cpu_size or call.size)
                failures += bool(problem)
                print(f"{call.name}: {problem or 'agrees'}", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
