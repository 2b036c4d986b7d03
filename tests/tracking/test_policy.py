"""Every path makes the same decisions."""

import inspect
import re

import pytest

from gpushift.backend import launcher
from gpushift.ops.track import policy
from tests.backends import CUDA, on
from tests.tracking.steps import STEPS, find_differences, take_step


@on("torch-portable", CUDA[0])
@pytest.mark.parametrize("name", STEPS)
def test_the_whole_state_agrees_after_one_step(backend, name):
    assert find_differences(name, take_step(name, backend)) == []


def test_the_cuda_header_has_the_same_functions_and_parameters():
    python = re.findall(r"^def (\w+)(.*?)(?=^def |\Z)", inspect.getsource(policy), re.DOTALL | re.MULTILINE)
    cuda = re.findall(
        r"__ \w+ (\w+)(\(.*?)^}$", launcher.source("track_policy.cuh"), re.DOTALL | re.MULTILINE
    )

    def summarize(functions):
        return [(name, set(re.findall(r"params\.\w+", body))) for name, body in functions]

    assert summarize(cuda) == summarize(python)
