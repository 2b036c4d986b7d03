"""What only a real card can show: graphs, leaks and races between blocks. The emulator rehearses some."""

import gc

import numpy as np
import pytest

import gpushift as gs
from bench.jobs import blobs, grey, photo
from tests import backends
from tests.backends import on
from tests.emulator.memory import Traffic

needs_gpu = pytest.mark.skipif(not backends.ON_GPU, reason="needs a GPU")
FRAME = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)


def tracking(first):
    tracker = gs.Tracker(first, [[20, 10, 16, 16]])
    return lambda frame: tracker.update(frame).boxes


JOBS = {
    "blur": lambda first: lambda frame: gs.blur(frame, 3),
    "narrow blur": lambda first: lambda frame: gs.blur(frame, 1),
    "ranklets": lambda first: lambda frame: gs.ranklets(frame, 8),
    "tracker": tracking,
}
each_job = pytest.mark.parametrize("prepare", JOBS.values(), ids=JOBS)


@on("emulated-cupy")
@each_job
def test_nothing_waits_or_uploads(backend, prepare):
    frame = backend.array(FRAME)
    call = prepare(frame)
    call(frame)
    before = Traffic.waits, Traffic.uploads, len(backend.driver.launches)
    call(frame)
    assert (Traffic.waits, Traffic.uploads) == before[:2]
    assert len(backend.driver.launches) > before[2]


@needs_gpu
@on("cupy", "torch-cuda")
@each_job
def test_a_captured_graph_replays(backend, prepare):
    frame = backend.array(FRAME)
    graphed, direct = prepare(frame), prepare(frame)
    graphed(frame), direct(frame)
    result, replay = backend.capture(lambda: graphed(frame))
    for shift in (2, 4, 6):
        frame[...] = backend.array(np.roll(FRAME, shift, axis=1))
        replay()
        np.testing.assert_allclose(backend.host(result), backend.host(direct(frame)), atol=0.01)


@needs_gpu
@on("cupy", "torch-cuda")
@each_job
def test_ten_thousand_calls_leak_nothing(backend, prepare):
    def held():
        import cupy
        import torch

        gc.collect()
        return cupy.get_default_memory_pool().used_bytes() + torch.cuda.memory_allocated()

    frame = backend.array(FRAME)
    call = prepare(frame)
    call(frame)
    before = held()
    for _ in range(10_000):
        call(frame)
    assert held() <= before


# An input of any size, the call, its tolerance, and the share of values that may differ by more.
AGREEING = {
    "blur": (photo, lambda x: gs.blur(x, 20), 0, 0),
    "narrow blur": (photo, lambda x: gs.blur(x, 2), 0, 0),
    "ranklets": (grey, lambda x: gs.ranklets(x, [8, 64]), 0, 0),
    "float ranklets": (lambda n: grey(n).astype("f4"), lambda x: gs.ranklets(x, 18), 0, 0),
    "kde": (blobs, lambda x: gs.kde(x, 2, shape=64, method="fft").values, 1e-6, 0),
    "filter": (photo, lambda x: gs.mean_shift_filter(x, 3, 20), 0, 0),
    "segment": (photo, lambda x: gs.segment(x, spatial_radius=2).labels, 0, 0),
    "clusters": (lambda n: blobs(n // 4), lambda x: gs.mean_shift(x, 3).labels, 0, 1e-3),
}


@on(*backends.ON_GPU or ["emulated-cupy"])
@pytest.mark.parametrize(("make", "call", "tolerance", "share"), AGREEING.values(), ids=AGREEING)
def test_inputs_that_fill_the_card_give_what_the_cpu_gives(backend, make, call, tolerance, share):
    host = make(2_000_000 if backends.ON_GPU else 400)
    found, expected = backend.host(call(backend.array(host))), call(host)
    assert found.shape == expected.shape
    assert np.mean(~np.isclose(found, expected, rtol=0, atol=tolerance)) <= share
