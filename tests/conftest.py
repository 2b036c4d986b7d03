import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests import backends

settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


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
