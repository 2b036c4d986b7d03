"""The decorator of public functions, which sends special kinds of input to the package that handles them."""

import inspect
import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import numpy as np

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def entry_point(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Send a call to the function of the same name in another package, if that has one.

    Under torch's compilers, tracers and transforms it is `gpushift.nn.operators`, and for a Dask array
    `gpushift.distributed`. DataArrays, data frames, times and the results of those go to `gpushift.labeled`.
    """
    name, parameters = function.__qualname__, [*inspect.signature(function).parameters, ""]
    is_method = parameters[0] == "self"
    first = parameters[is_method]

    def call(*args: Any, **kwargs: Any) -> Any:
        if "torch" in sys.modules and sys.modules["torch"] is not None and _is_traced(args, kwargs):
            from gpushift.backend.tracing import route

            return route(name, call, function, args, kwargs)(*args, **kwargs)
        data = args[is_method] if len(args) > is_method else kwargs.get(first)
        if _has_labels(data) or (is_method and getattr(args[0], "_labeling", None)):
            return import_module("gpushift.labeled").run_labeled(call, args, kwargs)
        if isinstance(data, getattr(sys.modules.get("dask.array"), "Array", ())):
            return getattr(import_module("gpushift.distributed"), name, function)(*args, **kwargs)
        return function(*args, **kwargs)

    # `torch.compile` allows each code object a few versions, which the functions must not share.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)


def _has_labels(data: Any) -> bool:
    return data.dtype.kind in "mM" if type(data) is np.ndarray else _is_labeled_type(data.__class__)


@cache
def _is_labeled_type(kind: type) -> bool:
    homes = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return (
        bool(homes & {"pandas", "polars", "xarray"}) and hasattr(kind, "to_numpy") and hasattr(kind, "shape")
    )


def _is_traced(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether torch is recording or transforming the call. Most of these questions have no public form."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    state, forward_ad = torch._C, torch.autograd.forward_ad
    if (
        state._dynamo.eval_frame.get_eval_frame_callback()  # In a frame that `torch.compile` left to Python.
        or state._are_functorch_transforms_active()
        or state._is_tracing()
        or state._dispatch_tls_is_dispatch_key_included(state.DispatchKey.PreDispatch)
        or (
            args
            and (
                args[0].is_meta if isinstance(args[0], torch.Tensor) else isinstance(args[0], torch.fx.Proxy)
            )
        )
    ):
        return True
    if state._len_torch_dispatch_stack():
        keys = state._TorchDispatchModeKey
        if state._get_dispatch_mode(keys.PROXY) or state._get_dispatch_mode(keys.FAKE):
            return True
    return forward_ad._current_level >= 0 and any(
        isinstance(leaf, torch.Tensor) and forward_ad.unpack_dual(leaf).tangent is not None
        for leaf in torch.utils._pytree.tree_leaves((args, kwargs))
    )
