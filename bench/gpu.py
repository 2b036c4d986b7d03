"""Test, sanitise and time every kernel on this machine's GPU, offline, in under ten minutes.

Writes bench/results/*gpu*.json. A step that fails or runs out of time is recorded, and the rest go on.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpushift as gs
from bench import results
from bench.cases import topics

ROOT = Path(__file__).parents[1]
TEST_SECONDS, ALL_SECONDS = 270, 570
KERNEL_TESTS = [f"tests/{name}" for name in ("filters", "density", "clustering", "segmentation", "tracking")]


def run(command, seconds, **environment):
    start = time.monotonic()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    environment = os.environ | {"PYTHONUNBUFFERED": "1", **environment}
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **options) as process:
        try:
            output = process.communicate(timeout=max(seconds, 1))[0]
            outcome = "failed" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, outcome = process.communicate()[0], "out of time"
    print(f"\n$ {' '.join(command)}\n{output[-6000:]}\n{outcome}", flush=True)
    last_line = output.strip().rpartition("\n")[2].replace(str(ROOT), ".")
    return {"outcome": outcome, "seconds": round(time.monotonic() - start), "last_line": last_line[:200]}


def checks(rehearsal):
    """The suite and both sanitizers, side by side."""
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    pytest += ["-n", str(max(1, gs.info()["workers"] // 3))]
    both = "cupy or torch-cuda"
    suite = [*pytest, "tests/backend", "tests/test_on_card.py", *KERNEL_TESTS]
    commands = {"tests": [*suite, "-k", "emulated" if rehearsal else f"({both}) and not emulated"]}
    for tool in ("memcheck", "racecheck"):
        if rehearsal:  # The emulator makes both checks itself.
            commands[tool] = [*pytest, *KERNEL_TESTS, "-k", "emulated-torch", "--collect-only"]
        elif sanitizer := shutil.which("compute-sanitizer"):
            wrapper = [sanitizer, "--tool", tool, "--target-processes", "all", "--error-exitcode", "1"]
            commands[tool] = [*wrapper, *pytest, *KERNEL_TESTS, "-k", "cupy and not emulated"]
    with ThreadPoolExecutor() as pool:
        running = {
            # A memory pool would hide an overrun inside one of its blocks.
            name: pool.submit(run, command, TEST_SECONDS, GPUSHIFT_TEST_POOL=str(int(name != "memcheck")))
            for name, command in commands.items()
        }
    absent = {"outcome": "compute-sanitizer is not on the PATH"}
    return {
        name: running[name].result() if name in running else absent
        for name in ("tests", "memcheck", "racecheck")
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="go through the steps on the CPU, saving nothing"
    )
    rehearsal = parser.parse_args().rehearse
    if not rehearsal and (problem := gs.info()["gpu_problem"]):
        sys.exit(problem)
    deadline = time.monotonic() + ALL_SECONDS
    steps = checks(rehearsal)
    remaining = topics(on_gpu=True)
    where = ["--device", "cpu", "--quick"] if rehearsal else ["--device", "cuda", "--seconds", "0.1"]
    while remaining:
        share = 2 * (deadline - time.monotonic()) / (len(remaining) + 1)
        topic = remaining.pop(0)
        steps[f"bench {topic}"] = run([sys.executable, "-m", "bench", topic, *where], share)
    if not rehearsal:
        results.save("summary-gpu", {"steps": steps})
    print("", *(f"{name}: {step['outcome']}" for name, step in steps.items()), sep="\n")
    sys.exit(any(step["outcome"] != "passed" for step in steps.values()))


if __name__ == "__main__":
    main()
