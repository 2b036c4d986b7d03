import multiprocessing
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import gpushift as gs
from gpushift.backend import dispatch, launcher, libraries, threads
from gpushift.backend.threads import parallel
from tests import backends
from tests.backends import on

IMAGE = np.random.default_rng(0).random((700, 900), dtype=np.float32)  # Large enough for the pool.


def blurred_sum(sigma):
    with gs.config(workers=2):
        return float(gs.blur(IMAGE, sigma)[::7].sum())


def test_the_array_chooses_the_path(backend):
    expected = (
        "cuda"
        if backend.name in backends.CUDA
        else "portable"
        if backend.name in backends.PORTABLE
        else "cpu"
    )
    assert dispatch.choose_path(backend.sample) == expected


@on("strict")
def test_require_refuses_a_device_without_kernels(backend):
    with gs.config(kernels="require"), pytest.raises(RuntimeError, match="kernels are required"):
        gs.blur(backend.array(IMAGE[:9, :9]), 1)


@on("emulated-torch")
def test_a_cuda_tensor_without_cupy_warns_once_and_still_works(backend, monkeypatch):
    monkeypatch.setattr(launcher, "load_cupy", lambda: None)
    dispatch._warn_of_missing_cupy.cache_clear()
    with gs.config(kernels="auto"), pytest.warns(UserWarning, match="cuda12") as caught:
        result = gs.blur(backend.array(IMAGE[:9, :9]), 1)
    assert len(caught) == 1
    np.testing.assert_allclose(backend.host(result), gs.blur(IMAGE[:9, :9], 1), atol=1e-6)


def test_tensors_are_launched_on_their_own_card_and_torchs_current_stream(monkeypatch):
    import torch

    entered = []

    @contextmanager
    def from_external(stream):
        entered.append(stream)
        yield

    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: f"current on {device}")
    cupy = mock.Mock(cuda=SimpleNamespace(Stream=SimpleNamespace(from_external=from_external)))
    tensor, library = SimpleNamespace(device=torch.device("cuda", 1)), libraries.Torch(torch)
    with library.stream(library.card(tensor), cupy):
        assert (entered, library.card(tensor)) == (["current on 1"], 1)


@pytest.mark.skipif(bool(backends.ON_GPU), reason="this machine has a driver")
def test_cupy_without_a_driver_falls_back_under_auto():
    import torch

    assert launcher.load_cupy() is not None
    assert gs.to_device(IMAGE, "auto") is IMAGE
    assert gs.to_device(torch.zeros(2), "auto").is_cpu
    assert gs.info()["paths"]["cupy"] == "unavailable"
    with pytest.raises(RuntimeError, match="CuPy cannot reach a GPU"):
        gs.to_device(IMAGE, "cuda")


@on("numpy", "torch", *backends.CUDA)
def test_to_device_brings_values_to_the_cpu(backend):
    np.testing.assert_array_equal(np.asarray(gs.to_device(backend.array(IMAGE[0]), "cpu")), IMAGE[0])


def test_settings_nest_and_stay_in_their_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with gs.config(workers=3), gs.config(kernels="off"), ThreadPoolExecutor(1) as other:
        assert (gs.info()["workers"], gs.info()["paths"]["numpy"]) == (3, "portable")
        assert other.submit(gs.info).result()["workers"] == 1
    assert gs.info()["paths"]["numpy"] == "numba"
    with pytest.raises(ValueError, match="workers"), gs.config(workers=0):
        pass


@pytest.mark.parametrize("workers", [1, 2])
def test_the_thread_limit_holds(workers):
    def task(start, stop):
        time.sleep(0.01)
        return threading.get_ident(), range(start, stop)

    with gs.config(workers=workers):
        threads, ranges = zip(*parallel(task, 10, 1e9, pieces_per_worker=4), strict=True)
    assert len(set(threads)) <= workers
    assert [item for items in ranges for item in items] == list(range(10))


def test_an_error_in_any_thread_reaches_the_caller():
    with gs.config(workers=2), pytest.raises(ZeroDivisionError):
        parallel(lambda start, stop: time.sleep(0.01) or 1 / (stop - 2), 2, 1e9)


def test_concurrent_callers_agree():
    sigmas = [1, 2, 3, 4] * 4
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(blurred_sum, sigmas)) == list(map(blurred_sum, sigmas))


def test_a_thread_can_work_on_after_the_main_one_ends():
    code = """
import subprocess
import sys
import threading, gpushift as gs
from gpushift.backend.threads import parallel
def work():
    threading.main_thread().join()
    with gs.config(workers=2):
        print(parallel(max, 2, 1e9))
threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "[1, 2]\n"


def test_calls_work_after_fork():
    expected = [blurred_sum(1), blurred_sum(2)]
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert children.map_async(blurred_sum, [1, 2]).get(60) == expected


def test_calls_work_in_dataloader_workers():
    from torch.utils.data import DataLoader

    expected = [blurred_sum(1), blurred_sum(2)]
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    assert list(DataLoader([1, 2], batch_size=None, collate_fn=blurred_sum, **options)) == expected


def test_a_job_that_is_still_queued_holds_no_arrays(monkeypatch):
    queued, given = [], np.zeros(4)
    monkeypatch.setattr(threads._Pool, "run", lambda self, jobs: queued.extend(jobs))
    with gs.config(workers=2):
        pieces = parallel(lambda start, stop, given=given: given[start:stop] + 1, 4, 1e7)
    references = [weakref.ref(array) for array in (given, *pieces)]
    del given, pieces
    assert queued
    assert all(reference() is None for reference in references)
