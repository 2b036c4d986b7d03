"""Numba's side of the backend. `make test` also runs this file on the oldest Numba that is allowed."""

import sys

import numba
import numpy as np
import pytest

import gpushift as gs
from bench.jobs import blobs, photo
from gpushift.backend.jit import borrow


def test_borrowed_arrays_share_memory_and_count_no_references():
    @numba.njit
    def kernel(arrays):
        first, (scale, second) = borrow(arrays)
        second[0] = scale * first[0]
        return first, second

    first, second = np.ones(3), np.zeros(3)
    references = sys.getrefcount(first)
    kernel((first, (2, second)))
    assert (second[0], sys.getrefcount(first)) == (2, references)
    # Returning an array that has an owner would add a reference to it.
    assert "call void @NRT_incref" not in kernel.inspect_llvm(kernel.signatures[0]).split("\ndefine ")[1]


def track(frame):
    return gs.Tracker(frame, [[12, 10, 16, 16]]).update(np.roll(frame, 2, axis=1)).boxes


# An input, the call, and its tolerance.
JOBS = {
    "blur": (photo, lambda x: gs.blur(x, 4), 0),
    "ranklets": (photo, lambda x: gs.ranklets(x, 4), 0),
    "kde": (blobs, lambda x: gs.kde(x, 2, shape=40).values, 1e-9),
    "mean_shift": (blobs, lambda x: gs.mean_shift(x, 3).centers, 1e-2),
    "mean_shift_filter": (photo, lambda x: gs.mean_shift_filter(x, 3, 20), 0),
    "Tracker": (photo, track, 0.05),
}


@pytest.mark.parametrize(("make", "call", "tolerance"), JOBS.values(), ids=JOBS)
def test_compiled_code_agrees_with_array_code(make, call, tolerance):
    data = make(2000)
    with gs.config(kernels="off"):
        expected = call(data)
    np.testing.assert_allclose(call(data), expected, rtol=0, atol=tolerance)
