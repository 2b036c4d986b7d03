"""Check, time and sanitise every kernel on this machine's GPU, offline, the most informative steps first.

Each result is saved in bench/results/*gpu*.json as it comes, and after each step the results and the logs
are packed into one archive. A step that fails or runs out of time is recorded, and the rest go on.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import gpushift as gs
from bench import results
from bench.calls import CALLS
from bench.cases import topics
from gpushift.backend.launcher import source_folder

ROOT = Path(__file__).parents[1]
KERNEL_TESTS = [f"tests/{name}" for name in ("filters", "density", "clustering", "segmentation", "tracking")]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
PYTEST += ["--continue-on-collection-errors"]  # Extras may be absent.
GRACE_SECONDS = 5
# The most seconds for each step, in order. One check and one timing of every call take the first two minutes.
STEPS = {"agreement": 75, "calls": 45, "prices": 20, "tests": 150, "memcheck": 300, "racecheck": 300}
STEPS |= {"instructions": 150} | {topic: 90 for topic in topics(on_gpu=True) if topic != "calls"}


def kernel_names():
    text = "".join(path.read_text(encoding="utf-8") for path in source_folder().glob("*.cu*"))
    text = re.sub(r"__launch_bounds__\((?:[^()]|\([^()]*\))*\)", "", text)
    return set(re.findall(r"__global__\s+void\s+(\w+)", text))


def run(command, seconds, log, **environment):
    """Run a command to its end or for `seconds`, and add its output to the log."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1", **environment}
    with log.open("ab") as file:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, start_new_session=True, stdout=file, stderr=file
        )
    try:
        return "failed" if process.wait(max(seconds, 0.1)) else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)  # Lets pytest report the failures that it has met.
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return "out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def sanitizer(tool):
    """Watches only gpushift's kernels: libraries' own have hazards by design, and probe with bad calls."""
    command = ["compute-sanitizer", "--tool", tool, "--target-processes", "all", "--error-exitcode", "1"]
    command += ["--launch-timeout", "120", *(["--report-api-errors", "no"] if tool == "memcheck" else [])]
    # In a mangled name, a function's own name follows its length.
    return command + [
        word for name in kernel_names() for word in ("--kernel-name", f"kns=_Z{len(name)}{name}")
    ]


def check_agreement(seconds, log, rehearsal, workers):
    """A process for each group of calls, which also fills the compilers' caches side by side."""
    jobs, deadline = (
        list(dict.fromkeys(re.match(r"\w+", call.name)[0] for call in CALLS)),
        time.monotonic() + seconds,
    )

    def check(group):
        command = [sys.executable, "-m", "bench.agreement", f"^({'|'.join(jobs[group::workers])})\\b"]
        return run(
            command + ["--rehearse"] * rehearsal, deadline - time.monotonic(), log, OMP_NUM_THREADS="2"
        )

    return run_side_by_side(check, range(min(workers, len(jobs))), workers)


def run_side_by_side(check, items, workers):
    with ThreadPoolExecutor(workers) as pool:
        return min(pool.map(check, items))  # In alphabetical order, the worst outcome.


def run_tests(seconds, log, rehearsal, workers):
    kinds = "emulated" if rehearsal else "(cupy or torch-cuda) and not emulated"
    folders = [*KERNEL_TESTS, "tests/backend", "tests/nn", "tests/cli", "tests/test_on_card.py"]
    command = [*PYTEST, "-n", str(workers), *folders, "-k", kinds]
    return run(command, seconds, log, GPUSHIFT_TEST_POOL="1", OMP_NUM_THREADS="2")


def sanitize(tool, seconds, log, rehearsal, workers):
    """A sanitizer for each folder of tests. Under a single one, xdist's workers take minutes to start."""
    deadline = time.monotonic() + seconds
    pooled = str(int(tool != "memcheck"))  # A memory pool would hide an overrun inside one of its blocks.

    def check(folder):
        command = [*sanitizer(tool), *PYTEST, folder, "-k", "cupy and not emulated"]
        if rehearsal:  # The emulator makes both checks itself.
            command = [*PYTEST, folder, "-k", "emulated-cupy", "--collect-only"]
        return run(command, deadline - time.monotonic(), log, GPUSHIFT_TEST_POOL=pooled, OMP_NUM_THREADS="1")

    return run_side_by_side(check, KERNEL_TESTS, workers)


def run_step(step, seconds, log, rehearsal):
    tool = {"memcheck": "compute-sanitizer", "racecheck": "compute-sanitizer", "instructions": "ncu"}.get(
        step
    )
    if step == "instructions" and rehearsal:
        return "skipped: it needs a card"
    if tool and not rehearsal and not shutil.which(tool):
        return f"skipped: {tool} is not on the PATH"
    workers = gs.info()["workers"]
    if step == "agreement":
        return check_agreement(seconds, log, rehearsal, workers)
    if step == "tests":
        return run_tests(seconds, log, rehearsal, workers)
    if step in ("memcheck", "racecheck"):
        return sanitize(step, seconds, log, rehearsal, workers)
    if step in ("prices", "instructions"):
        command = ["-m", f"bench.{step}"]
    else:
        command = ["-m", "bench", step, "--device", "cuda", "--seconds", "0.1"]
    return run([sys.executable, *command, *["--rehearse"] * rehearsal], seconds, log)


def record(step, outcome):
    """Add a step's outcome to those of earlier runs, with the card and the commit that gave it."""
    machine = results.machine()
    outcome = outcome | {"gpu": machine["gpus"][0]["name"], "commit": machine["commit"]}
    results.save("summary-gpu", {"steps": results.load("summary-gpu").get("steps", {}) | {step: outcome}})


def pack(archive, logs, since):
    partial = archive.with_name(archive.name + ".part")
    with tarfile.open(partial, "w:gz") as packed:
        fresh = [path for path in results.FOLDER.glob("*gpu*.json") if path.stat().st_mtime >= since]
        for path in [*fresh, *logs.iterdir()]:
            packed.add(path, f"{'logs' if path.parent == logs else 'results'}/{path.name}")
    partial.replace(archive)


def run_steps(steps, minutes, archive, rehearsal):
    outcomes, since, deadline = {}, time.time() - 1, time.monotonic() + 60 * minutes
    with tempfile.TemporaryDirectory(prefix="gpushift-") as folder:
        for step in steps:
            start, log = time.monotonic(), Path(folder) / f"{step}.log"
            seconds = deadline - start if rehearsal else min(STEPS[step], deadline - start)
            log.touch()
            outcome = run_step(step, seconds, log, rehearsal) if seconds > 0 else "out of time"
            output = log.read_text(encoding="utf-8", errors="replace").replace(str(ROOT), ".")
            print(f"\n{step}\n{output[-4000:]}{outcome}", flush=True)
            last_line = output.strip().rpartition("\n")[2][:200]
            outcomes[step] = {
                "outcome": outcome,
                "seconds": round(time.monotonic() - start),
                "last_line": last_line,
            }
            if not rehearsal:
                record(step, outcomes[step])
            pack(archive, Path(folder), since)
    return outcomes


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"any of {', '.join(STEPS)} (default: all)")
    parser.add_argument("--minutes", type=float, default=25, help="stop after this long (default: 25)")
    parser.add_argument("--archive", type=Path, default=Path("gpushift-gpu.tar.gz"))
    parser.add_argument("--rehearse", action="store_true", help="on the emulator, and saving no figures")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"there is no step {unknown.pop()!r}")
    if not options.rehearse and (problem := results.card_problem()):
        sys.exit(problem)
    outcomes = run_steps(options.steps or STEPS, options.minutes, options.archive, options.rehearse)
    print("", *(f"{name}: {step['outcome']}" for name, step in outcomes.items()), options.archive, sep="\n")
    sys.exit(any(step["outcome"] in ("failed", "out of time") for step in outcomes.values()))


if __name__ == "__main__":
    main()
