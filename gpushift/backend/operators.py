"""The one way in which a function becomes a `torch.library` operator.

Every operator has the schema `(Tensor[] tensors, str arguments) -> Tensor[]`. `arguments` is the Python
literal of the call's `(args, kwargs)`, with `...` in the place of each tensor. The kernel is the eager
function. Derivatives of every order are one more operator, `gpushift::vjp`, which runs that under autograd.
"""

import ast
import inspect
import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value
from torch.nn.attention import SDPBackend, sdpa_kernel

Arguments = dict[str, Any]  # Of a call: all of them, by name.
# From the arguments, and the names of the tensors among them with a mapped axis in front: the arguments of
# one call for the whole batch, and the mapped axis of its results. None leaves it to a loop.
BatchRule = Callable[[Arguments, Collection[str], int], tuple[Arguments, int] | None]

Caller = Callable[[str, str, list[Tensor]], Sequence[Tensor]]  # Of an operator, by name.

_has_forward_rule = ContextVar("gpushift_has_forward_rule", default=False)
_registered: dict[str, "Operator"] = {}


class Operator:
    """Registers `gpushift::NAME`, with rules for fake tensors, autograd and `vmap`."""

    def __init__(self, name: str) -> None:
        self.name, _registered[name] = name, self
        op = torch.library.custom_op(
            f"gpushift::{name}",
            self._run_kernel,
            mutates_args=(),
            schema="(Tensor[] tensors, str arguments) -> Tensor[]",
            tags=torch.Tag.cudagraph_unsafe,  # Plans and checks may read values on the host.
        )
        op.register_fake(self.allocate)
        op.register_vmap(lambda info, axes, *inputs: self.map(_dispatch, info.batch_size, axes[0], *inputs))
        op.register_autograd(
            lambda context, gradients: (_pull_back(context, context.needs_input_grad[0], gradients), None),
            setup_context=lambda ctx, inputs, output: _save_call(ctx, name, inputs[1], inputs[0]),
        )

    def run(self, tensors: Sequence[Tensor], arguments: str) -> Sequence[Tensor]:
        """The eager results."""
        raise NotImplementedError

    def allocate(self, tensors: Sequence[Tensor], arguments: str) -> list[Tensor]:
        """Empty tensors like the results."""
        raise NotImplementedError

    def run_batch(
        self, call: Caller, tensors: list[Tensor], mapped: list[bool], arguments: str
    ) -> tuple[Any, int] | None:
        """The results for tensors with mapped axes in front, and their mapped axis. None asks for a loop."""
        return None

    def run_vjp(
        self, tensors: Sequence[Tensor], arguments: str, wanted: Sequence[int], gradients: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """The gradients of the `wanted` tensors, from those of the results."""
        is_nested = any(tensor.requires_grad for tensor in (*tensors, *gradients))
        inputs = [
            tensor.detach().requires_grad_() if index in wanted and not tensor.requires_grad else tensor
            for index, tensor in enumerate(tensors)
        ]
        # The fused attention kernels have no second derivative.
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH) if is_nested else nullcontext():
            pairs = zip(self.run(inputs, arguments), gradients, strict=True)
            total = [(result * gradient).sum() for result, gradient in pairs if result.requires_grad]
            leaves = [inputs[index] for index in wanted]
            if not total:
                return [*map(torch.zeros_like, leaves)]
            return torch.autograd.grad(total, leaves, create_graph=is_nested, materialize_grads=True)

    def _run_kernel(self, tensors: list[Tensor], arguments: str) -> list[Tensor]:
        """Results have the strides that `allocate` promises, and share no memory."""
        if torch.autograd.forward_ad._current_level >= 0 and not _has_forward_rule.get():
            raise RuntimeError(  # Torch would give a tangent of zero.
                f"{self.name} has no forward derivative in a recorded program: differentiate the model"
            )
        # Torch turns autograd off in a kernel, and leaving inference mode turns it on again.
        with torch.inference_mode(False), torch.no_grad():
            tensors = [
                tensor.clone() if tensor.is_inference() and self.name == "vjp" else tensor.detach()
                for tensor in tensors
            ]
            results = self.run(tensors, arguments)
        outputs, taken = self.allocate(tensors, arguments), {*map(_find_storage, tensors)}
        for index, (result, output) in enumerate(zip(results, outputs, strict=True)):
            fits = _describe(result) == _describe(output) and _find_storage(result) not in taken
            outputs[index] = result.detach() if fits else output.copy_(result.detach())
            taken.add(_find_storage(result))
        return outputs

    def map(
        self, call: Caller, size: int, axes: Sequence[int | None], tensors: Sequence[Tensor], arguments: str
    ) -> tuple[Any, Any]:
        """The results for tensors that are mapped along `axes`, and the mapped axis of each."""
        mapped = [axis is not None for axis in axes]
        tensors = [t if axis is None else t.movedim(axis, 0) for t, axis in zip(tensors, axes, strict=True)]
        if not (found := self.run_batch(call, tensors, mapped, arguments)):
            samples = (
                call(self.name, arguments, [t[k] if m else t for t, m in zip(tensors, mapped, strict=True)])
                for k in range(size)
            )
            found = [*map(torch.stack, zip(*samples, strict=True))], 0
        return list(found[0]), [found[1]] * len(found[0])


class FunctionOperator(Operator):
    """A function of tensors and plain values, whose results' shapes follow from those of its arguments.

    `allocate` takes the function's arguments by name, and returns empty results. `transpose` does too, with
    a gradient as the first, in which the function is linear. It may return None.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        allocate: Callable[..., Tensor | Sequence[Tensor]],
        *,
        has_gradient: bool,
        batch: BatchRule | None = None,
        transpose: Callable[..., Tensor | None] | None = None,
    ) -> None:
        super().__init__(function.__name__)
        self._function, self._has_gradient = inspect.unwrap(function), has_gradient
        self._allocate, self._batch, self._transpose = allocate, batch, transpose

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """The function, by way of the operator."""
        results = _call(self.name, *self._encode(args, kwargs))
        return results[0] if len(results) == 1 else tuple(results)

    def _encode(self, args: tuple[Any, ...], kwargs: Arguments) -> tuple[str, list[Tensor]]:
        tensors: list[Tensor] = []
        arguments = _encode((args, kwargs), tensors)
        return arguments, tensors if self._has_gradient else [tensor.detach() for tensor in tensors]

    def _decode(self, tensors: Sequence[Any], arguments: str) -> Arguments:
        remaining = iter(tensors)
        template, names = _parse(self._function, arguments)
        return template | {name: _fill(template[name], remaining) for name in names}

    def run(self, tensors: Sequence[Tensor], arguments: str) -> Sequence[Tensor]:
        return _as_list(self._function(**self._decode(tensors, arguments)))

    def allocate(self, tensors: Sequence[Tensor], arguments: str) -> list[Tensor]:
        return _as_list(self._allocate(**self._decode(tensors, arguments)))

    def run_batch(
        self, call: Caller, tensors: list[Tensor], mapped: list[bool], arguments: str
    ) -> tuple[Any, int] | None:
        names = [
            name
            for name, flag in self._decode([_MAPPED if m else None for m in mapped], arguments).items()
            if flag is _MAPPED
        ]
        if self._batch is None or len(names) < sum(mapped):
            return None
        found = self._batch(self._decode(tensors, arguments), names, tensors[mapped.index(True)].shape[0])
        return found and (call(self.name, *self._encode((), found[0])), found[1])

    def run_vjp(
        self, tensors: Sequence[Tensor], arguments: str, wanted: Sequence[int], gradients: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        template, names = _parse(self._function, arguments)
        if self._transpose and list(wanted) == [0] and names[0] == next(iter(template)):
            with torch.enable_grad():
                found = self._transpose(**self._decode([*gradients, *tensors[1:]], arguments))
            if found is not None:
                return [found]
        return super().run_vjp(tensors, arguments, wanted, gradients)


class _VectorJacobianProduct(Operator):
    """Its tensors are another operator's inputs, and then the gradients of its results."""

    def run(self, tensors: Sequence[Tensor], arguments: str) -> Sequence[Tensor]:
        name, inner, count, wanted = _parse_literal(arguments)
        with torch.autocast(tensors[0].device.type, enabled=False):
            return _registered[name].run_vjp(tensors[:count], inner, wanted, tensors[count:])

    def allocate(self, tensors: Sequence[Tensor], arguments: str) -> list[Tensor]:
        return [torch.empty_like(tensors[index]) for index in _parse_literal(arguments)[3]]


def _save_call(context: Any, name: str, arguments: str, tensors: Sequence[Tensor]) -> None:
    context.call = name, arguments, len(tensors)
    context.save_for_backward(*tensors)


def _pull_back(context: Any, needed: Sequence[bool], gradients: Sequence[Tensor]) -> list[Tensor | None]:
    wanted = [index for index, flag in enumerate(needed) if flag]
    found = iter(_call("vjp", repr((*context.call, wanted)), [*context.saved_tensors, *gradients]))
    return [next(found) if flag else None for flag in needed]


class _Transformable(torch.autograd.Function):
    """`torch.library` has no forward mode, and its backward does not work under `torch.func`."""

    @staticmethod
    def forward(name: str, arguments: str, *tensors: Tensor) -> tuple[Tensor, ...]:
        token = _has_forward_rule.set(True)
        try:
            return tuple(_dispatch(name, arguments, list(tensors)))
        finally:
            _has_forward_rule.reset(token)

    @staticmethod
    def vmap(info: Any, axes: Any, name: str, arguments: str, *tensors: Tensor) -> tuple[Any, Any]:
        results, result_axes = _registered[name].map(_call, info.batch_size, axes[2:], tensors, arguments)
        return tuple(results), tuple(result_axes)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _save_call(context, inputs[0], inputs[1], inputs[2:])
        context.save_for_forward(*inputs[2:])
        context.results = [(result.shape, result.dtype, result.device) for result in output]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_pull_back(context, context.needs_input_grad[2:], gradients)

    @staticmethod
    def jvp(context: Any, _: None, __: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        """J t is the gradient of t · Jᵀ u with respect to u."""
        tensors = [torch.autograd.forward_ad.unpack_dual(tensor).primal for tensor in context.saved_tensors]
        zeros = [torch.zeros(shape, dtype=dtype, device=device) for shape, dtype, device in context.results]
        if not all(zero.is_floating_point() for zero in zeros):
            return (None,) * len(zeros)
        moving = [
            k for k, tangent in enumerate(tangents) if tangent is not None and tensors[k].is_floating_point()
        ]
        count = len(tensors) + len(zeros)
        arguments = repr(("vjp", repr((*context.call, moving)), count, [*range(len(tensors), count)]))
        with torch.autograd.forward_ad._set_fwd_grad_enabled(True):  # For an outer `jvp`.
            return tuple(_call("vjp", arguments, [*tensors, *zeros, *(tangents[k] for k in moving)]))


def _call(name: str, arguments: str, tensors: list[Any]) -> Sequence[Tensor]:
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return _call_transformed(name, arguments, *tensors)
    return _dispatch(name, arguments, tensors)


def _dispatch(name: str, arguments: str, tensors: list[Any]) -> Sequence[Tensor]:
    return getattr(torch.ops.gpushift, name).default(tensors, arguments)


@torch.compiler.allow_in_graph  # Dynamo cannot trace a `jvp`, but the stage after it can.
def _call_transformed(name: str, arguments: str, *tensors: Tensor) -> Sequence[Tensor]:
    levels = torch._C._functorch.get_interpreter_stack() or ()
    if any(level.key() == torch._C._functorch.TransformType.Functionalize for level in levels):
        return _dispatch(name, arguments, list(tensors))  # It has no rule for a Function.
    return _Transformable.apply(name, arguments, *tensors)


def has_tensor(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any([has_tensor(item) for item in value])  # noqa: C419
    return isinstance(value, Tensor)


def _encode(value: Any, tensors: list[Tensor]) -> str:
    """A Python literal, with `...` for each array, which is appended to `tensors`."""
    if isinstance(value, dict):
        return "{" + ", ".join([f"{key!r}: {_encode(item, tensors)}" for key, item in value.items()]) + "}"
    if isinstance(value, (list, tuple, range)):
        return "[" + ", ".join([_encode(item, tensors) for item in value]) + "]"
    if value is None or isinstance(value, (bool, str)):
        return f"{value!r}"
    if isinstance(value, (int, torch.SymInt)):
        return f"{operator.index(value)}"
    if isinstance(value, np.generic):
        return _encode(value.item(), tensors)
    if isinstance(value, (float, torch.SymFloat)):
        if has_static_value(value) and math.isfinite(value):
            return f"{value!r}"
        value = torch.ones((), dtype=torch.float64, device="cpu") * value
    tensors.append(value if isinstance(value, Tensor) else torch.as_tensor(value))
    return "..."


_MAPPED = object()
_parse_literal = lru_cache(maxsize=256)(ast.literal_eval)


@lru_cache(maxsize=256)
def _parse(function: Callable[..., Any], arguments: str) -> tuple[Arguments, list[str]]:
    """Every argument by name, with `...` for tensors, and the names of those given, in the tensors' order."""
    (args, kwargs), signature = ast.literal_eval(arguments), inspect.signature(function)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments, [*list(signature.parameters)[: len(args)], *kwargs]


def _fill(template: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(template, dict):
        return {key: _fill(item, tensors) for key, item in template.items()}
    if isinstance(template, list):
        return [_fill(item, tensors) for item in template]
    return next(tensors) if template is ... else template


def _as_list(results: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


def _describe(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.device


def _find_storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


_VectorJacobianProduct("vjp")
