"""Time gpushift beside its peers, and save the figures in bench/results/."""

import argparse
import re
from importlib import import_module
from pathlib import Path

import gpushift as gs
from bench import cases, results, tables
from bench.timing import Setting, bandwidth, measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(cases.topics())} (default: all)")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--library", choices=["torch", "portable"], help="default: NumPy or CuPy")
    parser.add_argument("--data", type=Path, help="the folder of real photos and videos")
    parser.add_argument("--only", default="", help="run the cases whose name matches this pattern")
    parser.add_argument("--save", action="store_true", help="save even with --only")
    parser.add_argument("--quick", action="store_true", help="rehearse on small inputs; saves nothing")
    parser.add_argument("--seconds", type=float, default=0.5, help="time spent on each contestant")
    parser.add_argument("--page", action="store_true", help="only rewrite docs/performance.md")
    options = parser.parse_args()
    if options.page:
        return tables.refresh_page()

    on_gpu = options.device == "cuda" or (options.device == "auto" and gs.info()["gpus"])
    library = options.library or ("cupy" if on_gpu else "numpy")
    setting = Setting("cuda" if on_gpu else "cpu", library, options.quick, options.data)
    copy_rate = bandwidth(setting)
    one_thread = "1thread" if gs.info()["workers"] == 1 else None
    if one_thread:
        import cv2

        cv2.setNumThreads(1)  # It does not read OMP_NUM_THREADS.
    seconds = 0.001 if options.quick else options.seconds
    for topic in options.topics or cases.topics(on_gpu):
        print(f"\n{topic}\n\n{tables.HEADER}")
        name = "-".join(filter(None, [topic, "gpu" if on_gpu else "cpu", options.library, one_thread]))
        measured = []
        with gs.config(kernels="off" if library == "portable" else "require"):
            for case in import_module(f"bench.cases.{topic}").cases(setting):
                if not re.search(options.only, case.name):
                    continue
                floor = case.floor_bytes and round(case.floor_bytes / copy_rate, 4)
                measured.append(measure(case, setting, seconds) | {"floor_ms": floor})
                print(tables.row(measured[-1]), flush=True)
                if not options.quick and (options.save or not options.only):  # Now, in case time runs out.
                    results.save(name, {"copy_bytes_per_ms": copy_rate, "cases": measured})
    return None


if __name__ == "__main__":
    main()
