"""What a new process waits for its first result: python -m bench.startup"""

import os
import subprocess
import sys
import tempfile

import numpy as np

from bench import results, tables
from bench.jobs import blobs, photo

CALLS = [
    "blur(photo, 8)",
    "blur(photo, 1)",
    "ranklets(photo, 8)",
    "ranklets(photo[:64, :64] / 255, range(2, 66, 2))",
    "kde(points[:, :2])",
    "mean_shift(points)",
    "MeanShift().fit(points[:2000])",
    "mean_shift_filter(photo, 7, 20)",
    "segment(photo)",
    "segment(photo[..., 0] / 255)",
    "Tracker(photo, [50, 50, 40, 40]).update(photo)",
]
_PROGRAM = """
import sys, time
start = time.perf_counter()
import numpy as np
import gpushift as gs
photo, points = np.load(sys.argv[1]).values()
gs.{call}
print(time.perf_counter() - start)
"""


def seconds(call, inputs, cache):
    command = [sys.executable, "-c", _PROGRAM.format(call=call), inputs]
    return float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}))


def main():
    rows = []
    for call in CALLS:
        with tempfile.TemporaryDirectory() as folder:
            inputs = os.path.join(folder, "inputs.npz")
            np.savez(inputs, photo(150_000), blobs(20_000, 3))
            cold, *warm = (seconds(call, inputs, folder) for _ in range(4))
        rows.append(
            {"Call": f"`{call}`", "Empty cache, s": f"{cold:.1f}", "Full cache, s": f"{np.median(warm):.2f}"}
        )
    print(*tables.markdown(rows), sep="\n")
    results.save("startup-cpu", {"rows": rows})


if __name__ == "__main__":
    main()
