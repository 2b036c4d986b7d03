"""What becomes of a public call while torch compiles, traces or transforms it. Dynamo traces this too."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch

from gpushift.backend.operators import has_tensor

Function = Callable[..., Any]

_OPERATORS = import_module("gpushift.nn.operators")


def route(
    name: str, public: Function, plain: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Function:
    """The function to call: an operator, or else `public` outside the graph. `plain` is it undecorated."""
    is_compiling = torch.compiler.is_dynamo_compiling()
    if is_compiling or not torch._C._dynamo.eval_frame.get_eval_frame_callback():
        if not is_compiling and args and isinstance(args[0], torch.fx.Proxy):
            return lambda *_, **__: args[0].tracer.create_proxy("call_function", public, args, kwargs)
        if not has_tensor((args, tuple(kwargs.values()))):
            return partial(_run_eagerly, public) if is_compiling else plain
        if traced := _OPERATORS.find_traced(name, args, kwargs):
            return traced
        if not is_compiling:
            raise RuntimeError(
                f"this call of {name} decides what to do from the values in its tensors, so it cannot be "
                "traced, exported or transformed by torch.func. Call it outside, or use torch.compile "
                "without fullgraph=True"
            )
    return partial(_run_eagerly, public)


@torch.compiler.disable(reason="this gpushift call depends on the values in its tensors, so it runs eagerly")
def _run_eagerly(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)
