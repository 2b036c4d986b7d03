"""Test, sanitise and time every kernel on this machine's GPU, offline, in under ten minutes.

Writes bench/results/*gpu*.json. A step that fails or runs out of time is recorded, and the rest go on.
Steps that are named share all of the time.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import gpushift as gs
from bench import results
from bench.cases import topics
from gpushift.backend.launcher import source_folder

ROOT = Path(__file__).parents[1]
CHECK_SECONDS, ALL_SECONDS, GRACE_SECONDS = 240, 560, 5
CHECKS = ("tests", "memcheck", "racecheck")
KERNEL_TESTS = [f"tests/{name}" for name in ("filters", "density", "clustering", "segmentation", "tracking")]


def kernel_names():
    text = "".join(path.read_text(encoding="utf-8") for path in source_folder().glob("*.cu*"))
    text = re.sub(r"__launch_bounds__\((?:[^()]|\([^()]*\))*\)", "", text)
    return set(re.findall(r"__global__\s+void\s+(\w+)", text))


def run(command, seconds, log, **environment):
    start = time.monotonic()
    environment = os.environ | {"PYTHONUNBUFFERED": "1", **environment}
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, start_new_session=True, stdout=file, stderr=file
        )
    try:
        outcome = "failed" if process.wait(max(seconds, 1)) else "passed"
    except subprocess.TimeoutExpired:
        outcome = "out of time"
        os.killpg(process.pid, signal.SIGINT)  # Lets pytest report the failures that it has met.
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    output = log.read_text(encoding="utf-8", errors="replace")
    print(f"\n{log}\n{output[-3000:]}\n{outcome}", flush=True)
    last_line = output.strip().rpartition("\n")[2].replace(str(ROOT), ".")
    return {"outcome": outcome, "seconds": round(time.monotonic() - start), "last_line": last_line[:200]}


def sanitizer(tool):
    """Watches only gpushift's kernels: libraries' own have hazards by design, and probe with bad calls."""
    command = ["compute-sanitizer", "--tool", tool, "--target-processes", "all", "--error-exitcode", "1"]
    command += ["--launch-timeout", "120", *(["--report-api-errors", "no"] if tool == "memcheck" else [])]
    # In a mangled name, a function's own name follows its length.
    return command + [
        word for name in kernel_names() for word in ("--kernel-name", f"kns=_Z{len(name)}{name}")
    ]


def check(name, workers, seconds, logs, rehearsal):
    """The suite on the card, by itself or under a sanitizer."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command += ["-n", str(workers), *KERNEL_TESTS]
    if name == "tests":
        kinds = "emulated" if rehearsal else "(cupy or torch-cuda) and not emulated"
        command += ["tests/backend", "tests/test_on_card.py", "-k", kinds]
    elif rehearsal:  # The emulator makes both checks itself.
        command += ["-k", "emulated-cupy", "--collect-only"]
    elif shutil.which("compute-sanitizer"):
        command = [*sanitizer(name), *command, "-k", "cupy and not emulated"]
    else:
        return {"outcome": "compute-sanitizer is not on the PATH"}
    pooled = str(int(name != "memcheck"))  # A memory pool would hide an overrun inside one of its blocks.
    return run(command, seconds, logs / f"{name}.log", GPUSHIFT_TEST_POOL=pooled, OMP_NUM_THREADS="2")


def run_steps(checks, benchmarks, logs, rehearsal):
    """The checks side by side, and then the benchmarks one at a time."""
    deadline, seconds = time.monotonic() + ALL_SECONDS, CHECK_SECONDS if benchmarks else ALL_SECONDS
    workers = max(1, gs.info()["workers"] // max(len(checks), 1))
    with ThreadPoolExecutor() as pool:
        running = {name: pool.submit(check, name, workers, seconds, logs, rehearsal) for name in checks}
    steps = {name: future.result() for name, future in running.items()}
    where = ["--device", "cpu", "--quick"] if rehearsal else ["--device", "cuda", "--seconds", "0.1"]
    for done, topic in enumerate(benchmarks):
        # Up to twice its even share, since most finish early.
        share = 2 * (deadline - time.monotonic()) / (len(benchmarks) - done + 1)
        steps[topic] = run([sys.executable, "-m", "bench", topic, *where], share, logs / f"{topic}.log")
    return steps


def main():
    every = [*CHECKS, *topics(on_gpu=True)]
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"any of {', '.join(every)} (default: all)")
    parser.add_argument("--logs", type=Path, help="the folder for each step's whole output")
    parser.add_argument(
        "--rehearse", action="store_true", help="go through the steps on the CPU, saving nothing"
    )
    options = parser.parse_args()
    if unknown := set(options.steps) - set(every):
        parser.error(f"there is no step {unknown.pop()!r}")
    if not options.rehearse and (problem := gs.info()["gpu_problem"]):
        sys.exit(problem)
    logs = options.logs or Path(tempfile.mkdtemp(prefix="gpushift-"))
    logs.mkdir(parents=True, exist_ok=True)
    chosen = options.steps or every
    checks, benchmarks = ([name for name in chosen if (name in CHECKS) == kind] for kind in (True, False))
    steps = run_steps(checks, benchmarks, logs, options.rehearse)
    if not options.rehearse:
        results.save("-".join(["summary-gpu", *options.steps]), {"steps": steps})
    print("", *(f"{name}: {step['outcome']}" for name, step in steps.items()), sep="\n")
    sys.exit(any(step["outcome"] != "passed" for step in steps.values()))


if __name__ == "__main__":
    main()
