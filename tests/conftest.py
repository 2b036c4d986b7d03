import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from bench.gpu import kernel_names
from tests import backends
from tests.emulator.driver import executed

settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# Hypothesis draws on the constants of the modules loaded so far, so its examples would depend on test order.
providers._get_local_constants = lambda: providers._local_constants


def pytest_addoption(parser):
    parser.addoption("--every-kernel", action="store_true", help="fail if a CUDA kernel was never executed")


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node, error):
    executed.update(getattr(node, "workeroutput", {}).get("executed", ()))


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):  # One of pytest-xdist's workers.
        session.config.workeroutput["executed"] = sorted(executed)
        return
    idle = set() if backends.ON_GPU else kernel_names() - executed
    if idle and session.config.getoption("every_kernel"):
        print(f"\nNo test executed these kernels: {', '.join(sorted(idle))}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_generate_tests(metafunc):
    chosen = any(mark.args[0] == "backend" for mark in metafunc.definition.iter_markers("parametrize"))
    if "backend" in metafunc.fixturenames and not chosen:
        metafunc.parametrize("backend", backends.ALL, indirect=True)


@pytest.fixture
def backend(request):
    with backends.use(request.param) as chosen:
        yield chosen


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def default_signals():
    """Signals as at a terminal: a run in the background or under nohup inherits them ignored."""
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: signal.SIG_DFL}
    inherited = {kind: signal.signal(kind, handler) for kind, handler in handlers.items()}
    yield
    for kind, handler in inherited.items():
        signal.signal(kind, handler)
