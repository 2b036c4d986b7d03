"""`make test` runs the ledger itself. These show that it leaves out no call, and that it can fail."""

import re
import subprocess
import sys
from pathlib import Path

import gpushift as gs
from bench.calls import CALLS

NO_WORK = {
    "save",
    "load",
    "config",
    "info",
    "to_device",
    "Tracks",
    "CamShiftResult",
    "DensityBatch",
    "ModeTree",
}


def test_every_public_call_is_counted():
    counted = {re.match(r"\w+", call.name)[0] for call in CALLS}
    assert counted == {*gs.__all__, "MeanShift", "estimate_bandwidth"} - NO_WORK


def test_a_planted_wait_is_over_budget():
    code = """
import sys, gpushift as gs
from bench import ledger
real = gs.ranklets
gs.ranklets = lambda image, size: float(real(image[:9, :9], size)[0, 0, 0])
sys.argv[1:] = ["ranklets.*size 8"]
ledger.main()
"""
    ran = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert ran.returncode == 1
    assert "size 8: waits is 1, over 0" in ran.stderr
