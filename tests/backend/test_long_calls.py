"""Interrupts, progress, launches in parts, and a compile cache that is damaged or full."""

import importlib
import signal
import sys
import threading
import time
import tracemalloc

import numba
import numpy as np
import pytest

import gpushift as gs
from gpushift.backend import launcher, memory, progress, threads
from gpushift.backend.threads import parallel
from tests.backends import CUDA, on

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 70, 3), np.uint8)
JOBS = {
    "filter of bytes": (IMAGE, lambda x: gs.mean_shift_filter(x, 3, 60)),
    "filter of floats": (IMAGE.astype("f4"), lambda x: gs.mean_shift_filter(x, 3, 60)),
    "ranklets": (IMAGE[..., 0].astype("f4"), lambda x: gs.ranklets(x, 18)),
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.usefixtures("default_signals")
def test_ctrl_c_stops_a_long_job_and_the_pool_goes_on(workers):
    done, pressed = [], threading.Event()

    def task(start, stop):
        if threading.current_thread() is threading.main_thread():
            threading.Timer(0.01, pressed.set).start()
            signal.raise_signal(signal.SIGINT)
        pressed.wait(5)
        done.extend(range(start, stop))

    with gs.config(workers=workers):
        with pytest.raises(KeyboardInterrupt):
            parallel(task, 1000, 60e9)
        assert len(done) < 10
        assert sum(parallel(lambda start, stop: stop - start, 1000, 60e9)) == 1000


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("image", "run"), JOBS.values(), ids=JOBS)
def test_pieces_report_progress_and_change_no_result(monkeypatch, workers, image, run):
    fractions, expected = [], run(image)
    monkeypatch.setattr(threads, "_MIN_NANOSECONDS_PER_THREAD", 1000)
    monkeypatch.setattr(threads, "_MAX_NANOSECONDS_PER_PIECE", 10_000)
    with gs.config(workers=workers, progress=fractions.append):
        np.testing.assert_array_equal(run(image), expected)
    assert fractions[-1] == 1
    assert workers > 1 or fractions[0] == 0


@on(*CUDA)
@pytest.mark.parametrize(("image", "run"), JOBS.values(), ids=JOBS)
def test_a_launch_in_parts_gives_the_same_result(monkeypatch, backend, image, run):
    fractions = []
    monkeypatch.setattr(launcher, "_MAX_NANOSECONDS_PER_LAUNCH", 500)
    with gs.config(progress=fractions.append):
        found = gs.to_device(run(backend.array(image)), "cpu")
    np.testing.assert_allclose(found, run(image), atol=1e-3)
    assert 0 < fractions[0] < fractions[-1] == 1


def test_a_long_piece_ends_when_its_job_is_interrupted():
    started, checks = threading.Event(), []

    def task(*_):
        if threading.current_thread() is threading.main_thread():
            assert started.wait(30)
            raise KeyboardInterrupt
        started.set()
        while len(checks) < 3000:
            checks.append(threads.stop_if_canceled() or time.sleep(0.01))

    with gs.config(workers=2), pytest.raises(KeyboardInterrupt):
        parallel(task, 2, 1e9)
    assert len(checks) < 3000


def test_pieces_keep_their_least_length():
    with gs.config(workers=1):
        assert parallel(lambda start, stop: stop - start, 900, 1e12, min_piece=300) == [300] * 3


def test_a_sorted_tile_may_be_cut_between_ties(monkeypatch):
    image = np.random.default_rng(0).integers(0, 300, (80, 90)).astype("f4")
    expected = gs.ranklets(image, 64)
    monkeypatch.setattr("gpushift.ops.ranklets.cpu_sorted._MARKS_PER_CALL", 50 * 32**2)
    np.testing.assert_array_equal(gs.ranklets(image, 64), expected)


def test_only_the_outermost_long_job_reports():
    fractions = []
    with gs.config(workers=1, progress=fractions.append):
        parallel(lambda *_: parallel(max, 100, 1e10), 4, 1e10)
        parallel(max, 100, 1e6)
        with gs.config(progress=False):
            parallel(max, 100, 1e10)
    assert fractions == [0, 0.25, 0.5, 0.75, 1]


def test_a_reporter_can_stop_the_call():
    with (
        gs.config(workers=1, progress=lambda fraction: 1 / (fraction < 0.5)),
        pytest.raises(ZeroDivisionError),
    ):
        parallel(max, 100, 1e10)
    with pytest.raises(TypeError, match="progress must be"), gs.config(progress="yes"):
        pass


def test_the_line_appears_only_after_a_wait(monkeypatch, capsys):
    for seconds in (60, 0):
        monkeypatch.setattr(progress, "_QUIET_SECONDS", seconds)
        with gs.config(progress=True):
            parallel(max, 100, 1e10)
        text = capsys.readouterr().err
        assert text == "" if seconds else text.split("\r")[-1].startswith("gpushift: pass 1, 100%")


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Gives a kernel as a new process would find it, with its cache in `tmp_path`."""
    code = "from gpushift.backend.jit import jit\n@jit\ndef double(x):\n    return 2 * x\n"
    (tmp_path / "cached_kernel.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delitem(sys.modules, "cached_kernel", raising=False)
    return lambda: importlib.reload(importlib.import_module("cached_kernel")).double


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda _: b"cgone\nx\n.",
    ],
    ids=["empty", "cut", "zeros", "of other code"],
)
def test_a_damaged_cache_is_replaced(restart, tmp_path, suffix, damage):
    assert restart()(2) == 4
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert restart()(3) == 6
    kernel = restart()
    assert kernel(4) == 8
    assert sum(kernel.dispatcher.stats.cache_hits.values()) == 1


def test_a_full_disk_costs_only_the_cache(restart, tmp_path):
    resource = pytest.importorskip("resource")
    kernel, limits = restart(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        found = kernel(2), kernel(0.5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert found == (4, 1.0)
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize(
    "run",
    [
        gs.segment,
        gs.segment_objects,
        lambda x: gs.ranklets(x, 4),
        lambda x: gs.mean_shift_filter(x, 3, 9),
        lambda x: gs.kde(IMAGE[0], 40, kernel="exponential", shape=150).values,
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_it_takes_memory(monkeypatch, run):
    monkeypatch.setattr("gpushift.backend.memory.find_memory_bytes", lambda: 1e8)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"needs at least .* GB, and this machine has 0.1 GB"):
            run(np.broadcast_to(np.arange(9000, dtype=np.uint16), (9000, 9000)))
        assert tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse by themselves")
def test_a_containers_limit_counts(monkeypatch, tmp_path):
    files, whole = (tmp_path / "new", tmp_path / "old"), memory.find_memory_bytes.__wrapped__()
    files[0].write_text("max\n"), files[1].write_text("1000\n")
    monkeypatch.setattr(memory, "_CGROUP_LIMITS", files)
    assert 1000 <= memory.find_memory_bytes.__wrapped__() < whole < np.inf
