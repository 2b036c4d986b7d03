"""`python -m bench.gpu` keeps what it has measured, and never passes off emulated figures as a card's."""

import json
import sys
import tarfile

import pytest

from bench import gpu, results
from bench.timing import Case, Setting, measure, optional_peers
from tests.backends import on


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "FOLDER", tmp_path)
    results.machine.cache_clear()
    yield tmp_path
    results.machine.cache_clear()


@pytest.mark.parametrize("commit", ["", "abc123"])
def test_results_are_saved_without_git(folder, monkeypatch, commit):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("GPUSHIFT_COMMIT", commit)
    results.save("blur-cpu", {"cases": []})
    assert json.loads((folder / "blur-cpu.json").read_text())["machine"]["commit"] == (commit or "unknown")


@on("emulated-cupy")
def test_an_emulated_card_saves_no_figures(backend, folder):
    with pytest.raises(RuntimeError, match="emulated"):
        results.save("blur-gpu", {"cases": []})
    assert not list(folder.iterdir())


def test_failing_peers_leave_the_others_measured():
    def missing_peers():
        raise ImportError("no such module")

    def greedy():
        raise MemoryError("out of memory")

    peers = {"greedy": greedy, "sound": list, **optional_peers(missing_peers)}
    row = measure(Case("job", list, peers), Setting("cpu", "numpy", True, None), 0.001)
    assert list(row["peers"]) == ["sound"]
    assert row["failed_peers"] == {
        "greedy": "MemoryError: out of memory",
        "missing_peers": "ImportError: no such module",
    }


def test_a_step_that_hangs_is_stopped_with_its_output(folder):
    command = [sys.executable, "-S", "-c", "import time; print('begun'); time.sleep(60)"]
    assert gpu.run(command, 1, folder / "log") == "out of time"
    assert "begun" in (folder / "log").read_text()


def test_a_rehearsal_takes_the_cuda_path_and_leaves_one_archive(folder):
    outcomes = gpu.run_steps(["prices", "instructions"], 2, folder / "run.tar.gz", rehearsal=True)
    assert [step["outcome"][:6] for step in outcomes.values()] == ["passed", "skippe"]
    assert [path.name for path in folder.iterdir()] == ["run.tar.gz"]
    with tarfile.open(folder / "run.tar.gz") as archive:
        assert b"launches" in archive.extractfile("logs/prices.log").read()


def test_the_first_two_minutes_check_and_time_every_call():
    first, second, *_ = gpu.STEPS.items()
    assert (first[0], second[0]) == ("agreement", "calls")
    assert first[1] + second[1] <= 120
