"""Under each of torch's compilers, tracers and transforms, a call gives its eager result on new input."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import gpushift as gs
from gpushift.backend import operators
from tests.backends import CUDA, ON_GPU, use

GRID = {"bounds": (0, 1), "shape": (9, 7)}
IMAGE, POINTS = (2, 3, 9, 11), (20, 2)
# A function of one float64 tensor, its shape, and whether it has a gradient.
CALLS = {
    "blur": (lambda x: gs.blur(x, (1.5, 4), mode="nearest"), IMAGE, True),
    "blur by image": (lambda x: gs.blur(x, 3 * x[:, 0, 0, :1]), IMAGE, True),
    "masked blur": (lambda x: gs.blur(mask=x[0, 0] > 0.2, image=x, sigma=[x[0, 0, 0, 0], 2.0]), IMAGE, True),
    "box_blur": (lambda x: gs.box_blur(x.permute(0, 2, 3, 1), 2, mode="mirror"), IMAGE, True),
    "ranklets": (lambda x: gs.ranklets(x, [2, 4]), IMAGE, False),
    "filter": (lambda x: gs.mean_shift_filter(x, 2, 0.4, return_positions=True)[1], IMAGE, False),
    "back_project": (lambda x: gs.back_project(x, x[0, :, :5], 2), IMAGE, False),
    "steps": (lambda x: gs.mean_shift_steps(x, 0.2 + x[0, 0], 2), POINTS, True),
    "kde": (lambda x: gs.kde(x, 0.3, weights=x[:, 0], method="fft", **GRID).values, POINTS, True),
    "kde at points": (lambda x: gs.kde(x, 0.2 + x[0]).log(x[:5] / 2), POINTS, True),
}
each_call = pytest.mark.parametrize(("call", "shape", "has_gradient"), CALLS.values(), ids=CALLS)
each_gradient = pytest.mark.parametrize(
    ("call", "shape"), [case[:2] for case in CALLS.values() if case[2]], ids=[k for k in CALLS if CALLS[k][2]]
)


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.compiler.reset()


def rand(*shape):
    return torch.rand(shape, dtype=torch.float64)


class Wrapped(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, x):
        return self.call(x)


def with_gradient(call, x):
    x = x.clone().requires_grad_()
    result = call(x)
    return result.detach(), torch.autograd.grad(result.square().sum(), x)[0] if result.requires_grad else None


def saved_and_loaded(module, program):
    file = io.BytesIO()
    module.save(program, file)
    file.seek(0)
    return module.load(file)


RECORDERS = {
    "compile": lambda call, x: torch.compile(call, fullgraph=True, backend="aot_eager"),
    "export": lambda call, x: torch.export.export(Wrapped(call), (x,)).module(),
    "jit.trace": lambda call, x: saved_and_loaded(torch.jit, torch.jit.trace(Wrapped(call), x)),
    "make_fx": lambda call, x: make_fx(call)(x),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("record", RECORDERS.values(), ids=RECORDERS)
@pytest.mark.parametrize("device", ["cpu", *[pytest.param("cuda", id="torch-cuda")] * bool(ON_GPU)])
@each_call
def test_a_recorded_call_follows_new_input(record, device, call, shape, has_gradient):
    recorded, x = record(call, rand(*shape).to(device)), rand(*shape).to(device)
    expected = with_gradient(call, x)
    assert (expected[1] is not None) == has_gradient
    assert_close(with_gradient(recorded, x), expected)


@each_call
def test_vmap_equals_a_loop(call, shape, has_gradient):
    batch = rand(3, *shape)
    assert_close(func.vmap(call, in_dims=1)(batch.transpose(0, 1)), torch.stack([*map(call, batch)]))


@each_gradient
def test_gradients_by_sample(call, shape):
    batch = rand(2, *shape)
    found = func.vmap(func.grad(lambda x: call(x).square().sum()))(batch)
    assert_close(found, torch.stack([with_gradient(call, x)[1] for x in batch]))


@each_gradient
def test_forward_and_second_derivatives_match_differences(call, shape):
    x, tangent, step = rand(*shape), rand(*shape), 1e-5

    def difference(function):
        return (function(x + step * tangent) - function(x - step * tangent)) / (2 * step)

    def slope(x):
        return func.jvp(call, (x,), (tangent,))[1]

    gradient = func.grad(lambda x: call(x).square().sum())
    for function in (call, gradient, slope):
        assert_close(func.jvp(function, (x,), (tangent,))[1], difference(function), atol=5e-4, rtol=1e-4)
    with forward_ad.dual_level():
        dual = forward_ad.unpack_dual(call(forward_ad.make_dual(x, tangent))).tangent
    assert_close(dual, slope(x))


@each_call
def test_opcheck(call, shape, has_gradient, monkeypatch):
    seen, original = [], operators._call
    monkeypatch.setattr(operators, "_call", lambda *args: seen.append(args) or original(*args))
    make_fx(lambda x: with_gradient(call, x))(rand(*shape))
    monkeypatch.undo()
    assert len(seen) == 1 + has_gradient
    for name, arguments, tensors in seen:
        tensors = [
            tensor.detach().requires_grad_(tensor.requires_grad and name != "vjp") for tensor in tensors
        ]
        checks = ("test_schema", "test_autograd_registration", "test_faketensor")
        torch.library.opcheck(getattr(torch.ops.gpushift, name), (tensors, arguments), test_utils=checks)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("torch", name) for name in CALLS]
    + [(CUDA[1], name) for name in (CALLS if ON_GPU else ["steps", "kde"])],
)
def test_autocast_and_deterministic_mode_change_nothing(kind, name):
    call, shape, _ = CALLS[name]
    with use(kind) as backend:
        x = backend.array(np.random.default_rng(0).random(shape), "float32")
        expected = call(x)
        torch.use_deterministic_algorithms(True)
        try:
            with torch.autocast(x.device.type):
                found = call(x), func.vmap(call)(x[None])[0], with_gradient(call, x)[0]
        finally:
            torch.use_deterministic_algorithms(False)
        assert_close(found, (expected,) * 3, atol=1e-4, rtol=1e-4)


def test_transforms_inside_a_compiled_function_and_without_values():
    by_sample, x = func.vmap(func.grad(lambda x: gs.blur(x, 2.0).square().sum())), rand(*IMAGE)
    assert_close(torch.compile(by_sample, fullgraph=True, backend="aot_eager")(x), by_sample(x))
    assert_close(func.functionalize(gs.blur)(x, 2.0), gs.blur(x, 2.0))
    assert gs.ranklets(x.to("meta"), 4).shape == (3, *IMAGE)


def test_hessians_and_symbolic_tracing():
    image, sigma = rand(9, 11), torch.tensor([1.2, 2.0], dtype=torch.float64)

    def energy(sigma):
        return gs.blur(image, sigma).square().sum()

    assert_close(func.hessian(energy)(sigma), torch.autograd.functional.hessian(energy, sigma))
    assert_close(torch.fx.symbolic_trace(torch.nn.Sequential(gs.nn.Blur(1.0)))(image), gs.blur(image, 1.0))


def test_a_recorded_program_refuses_forward_mode():
    x = rand(*IMAGE)
    with pytest.raises(RuntimeError, match="no forward derivative"):
        func.jvp(make_fx(gs.nn.Blur(1.0))(x), (x,), (x,))


def test_sizes_and_sigmas_may_change_without_compiling_again():
    compiled = torch.compile(gs.blur, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(recompile_limit=3):
        for k in range(6):
            x = rand(2 + k, 3, 9 + k, 11)
            assert_close(compiled(x, 1.1 + k), gs.blur(x, 1.1 + k))


def test_a_program_with_a_dynamic_batch_is_saved_and_loaded():
    model = torch.nn.Sequential(gs.nn.Blur(1.5, learnable=True), gs.nn.Ranklets(4))
    sizes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(model, (rand(*IMAGE),), dynamic_shapes=sizes, strict=True)
    x = rand(5, *IMAGE[1:])
    assert_close(saved_and_loaded(torch.export, program).module()(x), model(x))


def test_the_first_use_may_be_inside_torch_compile():
    script = """
import sys, gpushift as gs
gs.blur([1.0, 2.0], 1), gs.kde, gs.segment, gs.Tracker
assert "torch" not in sys.modules
import torch
x = torch.rand(9, 9)
found = torch.compile(lambda x: gs.box_blur(x, 1), fullgraph=True, backend="eager")(x)
assert torch.equal(found, gs.box_blur(x, 1))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


EAGER = {
    "mean_shift": lambda x: gs.mean_shift(x, 0.3).centers,
    "automatic kde": lambda x: gs.kde(x).values,
    "modes": lambda x: gs.kde(x, 0.3, **GRID).modes(),
    "segment_objects": lambda x: gs.segment_objects(x.reshape(5, 8)).labels,
    "segment": lambda x: gs.segment(x.reshape(5, 8)).labels,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("call", EAGER.values(), ids=EAGER)
def test_other_calls_run_eagerly_when_compiled_and_are_never_frozen(call):
    compiled = torch.compile(lambda x: call(x * 2) + 1, backend="eager")
    for x in rand(2, *POINTS):
        assert_close(compiled(x), call(x * 2) + 1)
    for record in (RECORDERS["jit.trace"], RECORDERS["make_fx"], lambda call, x: func.vmap(call)(x[None])):
        with pytest.raises(RuntimeError, match=r"cannot be traced|while torch traces"):
            record(call, x)
