"""Each of the emulator's nets catches a planted fault, and lets the sound kernel through."""

import numpy as np
import pytest

from gpushift.backend import launcher
from gpushift.backend.arrays import empty
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import Module
from tests.backends import on
from tests.emulator.compilers import KernelFault

SOUND = """
struct Scale { float factor; int offset; };
template <typename T>
__global__ void reverse(const T* in, T* out, int count, Scale scale) {
    __shared__ T sums[2];
    T* tile = dynamic_shared<T>();
    const int i = threadIdx.x;
    tile[i] = in[i];
    const T sum = warp_sum(tile[i]);
    if (i % WARP == 0) sums[i / WARP] = sum;
    __syncthreads();
    if (i < count) out[i] = (tile[63 - i] + sums[0] + sums[1]) * scale.factor + scale.offset;
}
"""
SCALE = Struct("Scale", factor="f4", offset="i4")(factor=2, offset=1)
pytestmark = on("emulated-cupy", "emulated-torch")


@pytest.fixture
def run(backend, monkeypatch):
    common = launcher.source("common.cuh")

    def run(old="", new="", *, count=np.int32(64), grid=1, shared=256, dtype="float32"):  # noqa: B008
        assert old in SOUND
        monkeypatch.setattr(launcher, "source", lambda file: common + SOUND.replace(old, new))
        values = backend.array(np.arange(64), dtype)
        out = empty((64,), values.dtype, values)
        Module("planted.cu").kernel("reverse", "float")(grid, 64, values, out, count, SCALE, shared=shared)
        return backend.host(out)

    return run


def test_a_sound_kernel_runs(run):
    np.testing.assert_array_equal(run(), (np.arange(64)[::-1] + 2016) * 2 + 1)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("__syncthreads();", "", "barrier is missing"),
        ("__syncthreads();", "__syncwarp();", "barrier is missing"),
        ("out[i] =", "out[i + 1] =", "write out of bounds"),
        ("in[i]", "in[i - 1]", "read out of bounds"),
        ("in[i]", "*(const T*)((const char*)in + 2)", "misaligned"),
        ("int count", "i64 count", "argument widths"),
        ("int count", "float count", "wrong type"),
        ("const T sum =", "if (i == 3) __syncthreads(); const T sum =", "deadlock"),
        ("const int i", "const uint8_t i", "NVRTC cannot compile"),
    ],
)
def test_planted_faults_fail(run, old, new, complaint):
    with pytest.raises(KernelFault, match=complaint):
        run(old, new)


def test_register_spills_fail(run):
    hungry = """T kept[96];
    _Pragma("unroll") for (int k = 0; k < 96; k++) kept[k] = ((volatile T*)in)[k];
    _Pragma("unroll") for (int k = 96; k--;) ((volatile T*)out)[k] = kept[k];"""
    head = "void reverse(const T* in, T* out, int count, Scale scale) {"
    with pytest.raises(KernelFault, match="spills"):
        run(head, f"__launch_bounds__(1024) {head} {hungry}")


@pytest.mark.parametrize(
    ("launch", "complaint"),
    [
        ({"count": np.int64(64)}, "argument widths"),
        ({"dtype": "int32"}, "wrong type"),
        ({"shared": 252}, "out of bounds"),
        ({"shared": 65 * 1024}, "shared memory"),
        ({"grid": (1, 65536)}, "illegal grid"),
    ],
)
def test_wrong_launches_fail(run, launch, complaint):
    with pytest.raises(KernelFault, match=complaint):
        run(**launch)


def test_unwritten_memory_is_poisoned(run):
    assert run(count=np.int32(63))[63] > 1e38
    assert np.isnan(run("if (i % WARP == 0)", "if (i == 0)")).all()


def test_the_launcher_refuses_a_number_without_a_width(run):
    with pytest.raises(TypeError, match="width"):
        run(count=64)
