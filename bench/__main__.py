"""Time gpushift beside its peers, and save the figures in bench/results/."""

import argparse
import re
import sys
import traceback
from importlib import import_module
from pathlib import Path

import gpushift as gs
from bench import cases, results, tables
from bench.timing import Setting, bandwidth, emulated_if, measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(cases.topics())} (default: all)")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--library", choices=["torch", "portable"], help="default: NumPy or CuPy")
    parser.add_argument("--data", type=Path, help="the folder of real photos and videos")
    parser.add_argument("--only", default="", help="run the cases whose name matches this pattern")
    parser.add_argument("--save", action="store_true", help="save even with --only")
    parser.add_argument("--quick", action="store_true", help="small inputs; saves nothing")
    parser.add_argument("--rehearse", action="store_true", help="--quick, on the tests' emulated GPU")
    parser.add_argument("--seconds", type=float, default=0.5, help="time spent on each contestant")
    parser.add_argument("--page", action="store_true", help="only rewrite the pages of tables")
    options = parser.parse_args()
    if options.page:
        tables.refresh_page()
        return
    options.quick |= options.rehearse
    with emulated_if(options.rehearse):
        failures = run_topics(options)
    sys.exit(failures > 0)


def run_topics(options: argparse.Namespace) -> int:
    """Returns how many cases failed. The others are measured all the same."""
    on_gpu = options.device == "cuda" or (options.device == "auto" and gs.info()["gpus"])
    library = options.library or ("cupy" if on_gpu else "numpy")
    setting = Setting("cuda" if on_gpu else "cpu", library, options.quick, options.data, options.rehearse)
    copy_rate = bandwidth(setting)
    one_thread = "1thread" if gs.info()["workers"] == 1 and not on_gpu else None
    if one_thread:
        import cv2

        cv2.setNumThreads(1)  # It does not read OMP_NUM_THREADS.
    seconds, failures = 0.001 if options.quick else options.seconds, 0
    for topic in options.topics or cases.topics(on_gpu):
        print(f"\n{topic}\n\n{tables.HEADER}")
        name = "-".join(filter(None, [topic, "gpu" if on_gpu else "cpu", options.library, one_thread]))
        measured = []
        with gs.config(kernels="off" if library == "portable" else "require"):
            for case in import_module(f"bench.cases.{topic}").cases(setting):
                if not re.search(options.only, case.name):
                    continue
                floor = case.floor_bytes and round(case.floor_bytes / copy_rate, 4)
                try:
                    measured.append(measure(case, setting, seconds) | {"floor_ms": floor})
                except Exception:
                    print(f"{case.name} failed:\n{traceback.format_exc()}", flush=True)
                    failures += 1
                    continue
                print(tables.row(measured[-1]), flush=True)
                if not options.quick and (options.save or not options.only):  # Now, in case time runs out.
                    results.save(name, {"copy_bytes_per_ms": copy_rate, "cases": measured})
    return failures


if __name__ == "__main__":
    main()
