"""Count each kernel's warp instructions, and how many work on float64, with Nsight Compute."""

import argparse
import csv
import io
import re
import subprocess
import sys
from collections import Counter, defaultdict
from functools import partial

import gpushift as gs
from bench import results
from bench.calls import CALLS
from bench.gpu import kernel_names

_METRIC = "sass__inst_executed_per_opcode_with_modifier_all"
# Arithmetic and comparisons on float64, and conversions with a 64-bit side, which share their units.
_FLOAT64 = re.compile(r"D(ADD|MUL|FMA|SETP|MNMX)|(F2F|F2I|I2F|FRND)\b.*\.[FSU]64|MUFU\..*64H")


def run_calls(pattern: str) -> None:
    """Each call once, in a range that the profiler reports with its kernels."""
    from cupy.cuda import nvtx

    for index, call in enumerate(CALLS):
        if re.search(pattern, call.name):
            run = call.start(partial(gs.to_device, device="cuda"), call.cpu_size or call.size)
            nvtx.RangePush(f"call{index}")
            run()
            nvtx.RangePop()


def tally(report: str) -> list[dict]:
    """Rows from the profiler's CSV, whose values read ``total (OPCODE: count; ...)``."""
    counts: dict[tuple[int, str], Counter] = defaultdict(Counter)
    for row in csv.DictReader(io.StringIO(report[report.find('"ID"') :])):
        call = re.search(r"call(\d+)", " ".join(map(str, row.values())))
        if call and row.get("Metric Name") == _METRIC:
            kernel = re.search(r"(\w+)[<(]", row["Kernel Name"] + "(")[1]
            for opcode, count in re.findall(r"([\w.]+): ([\d,]+)", row["Metric Value"]):
                counts[int(call[1]), kernel][opcode] += int(count.replace(",", ""))
    return [
        {
            "Call": CALLS[index].name,
            "Kernel": kernel,
            "Warp instructions, millions": float(f"{opcodes.total() / 1e6:.3g}"),
            "Float64, %": round(
                100 * sum(n for op, n in opcodes.items() if _FLOAT64.match(op)) / opcodes.total(), 2
            ),
        }
        for (index, kernel), opcodes in counts.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.instructions", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="count the calls whose name matches")
    parser.add_argument("--run", action="store_true", help="only make the calls, as the profiler's target")
    options = parser.parse_args()
    if options.run:
        return run_calls(options.pattern)
    command = ["ncu", "--csv", "--nvtx", "--clock-control", "none", "--metrics", _METRIC]
    command += [
        "--print-metric-instances",
        "details",
        "--kernel-name",
        f"regex:^({'|'.join(kernel_names())})$",
    ]
    command += [sys.executable, "-m", "bench.instructions", "--run", options.pattern]
    report = subprocess.run(command, capture_output=True, text=True)
    if report.returncode or not (rows := tally(report.stdout)):
        sys.exit(report.stdout[-3000:] + report.stderr[-3000:])
    print(*(" | ".join(map(str, row.values())) for row in rows), sep="\n")
    return results.save("instructions-gpu", {"rows": rows})


if __name__ == "__main__":
    main()
