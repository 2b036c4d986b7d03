"""Fixed-width vectors for Numba kernels, on LLVM's generic vector types, so they run on any CPU.

Numba's auto-vectorizer widens narrow integers and gives up on many loops. A vector here keeps its
element type through `+ - * / & | ^ << >>`, integers wrap, and a scalar operand takes the vector's type.
Comparisons give masks. Lane counts must be compile-time constants.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Numba keeps a cache for each kind of CPU, unless the user names one that all of them must share.
_FEATURES = {"f16c": False} if config.CPU_NAME or config.CPU_FEATURES else binding.get_host_cpu_features()
VECTOR_BYTES = 64 if _FEATURES.get("avx512bw") else 32
# Numba has no arrays of float16. Viewed as this record, they load and store as vectors of float32.
HALF = np.dtype([("bits", np.uint16)])
HAS_HALF = _FEATURES.get("f16c", "neon" in _FEATURES)

_I32 = ir.IntType(32)
_FLOAT, _SIGNED, _UNSIGNED = range(3)  # Number kinds, which index the tuples of instructions below.


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        super().__init__(f"Vector({self.dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _lane_type(element: Any) -> Any:
    return types.float32 if isinstance(element, types.Record) else element


def _number_kind(vector: Vector) -> int:
    """A mask counts as unsigned."""
    if isinstance(vector.dtype, types.Float):
        return _FLOAT
    return _SIGNED if getattr(vector.dtype, "signed", False) else _UNSIGNED


def _call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.module.declare_intrinsic(name, fnty=signature), args)


def _call_vector_intrinsic(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on its last argument's vector type."""
    over = args[-1].type
    return _call_llvm(builder, f"llvm.{name}.v{over.count}{over.element.intrinsic_name}", result, *args)


def _emit_shuffle(builder: Any, first: Any, second: Any, picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(picks)), list(picks)))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """`value`, of Numba type `kind`, as a vector."""
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), None)
    single = builder.insert_element(blank, context.cast(builder, value, kind, vector.dtype), _I32(0))
    return _emit_shuffle(builder, single, blank, [0] * vector.lanes)


def _find_vector_type(*kinds: Any) -> Vector | None:
    """The one vector type among operands that are otherwise scalars, or None."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, Vector) else None


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if config.BOUNDSCHECK:
        for end in (index, builder.add(index, index.type(vector.lanes - 1))):
            with builder.if_then(builder.icmp_unsigned(">=", end, array.nitems), likely=False):
                context.call_conv.return_user_exc(builder, IndexError, ("vector is out of bounds",))
    is_half = signature.args[0].dtype != vector.dtype
    stored = ir.VectorType(ir.HalfType(), vector.lanes) if is_half else context.get_value_type(vector)
    return builder.bitcast(builder.gep(array.data, [index]), stored.as_pointer())


@intrinsic(prefer_literal=True)
def load(typer: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` adjacent elements of a contiguous array, from a flat index."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(_lane_type(array.dtype), lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = builder.load(_emit_pointer(context, builder, signature, args, vector), align=1)
        return builder.fpext(loaded, context.get_value_type(vector))  # A cast to the same type is left out.

    return vector(array, index, lanes), emit


@intrinsic
def store(typer: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector into a contiguous array of its element type, at a flat index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, value = _emit_pointer(context, builder, signature, args, vector), args[2]
        if array.dtype != vector.dtype:
            value = builder.fptrunc(value, ir.VectorType(ir.HalfType(), vector.lanes))
        builder.store(value, pointer, align=1)

    return (types.void(array, index, vector), emit) if _lane_type(array.dtype) == vector.dtype else None


@intrinsic
def prefetch(typer: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line at a flat index, which may be out of range."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(types.voidptr))
        # The flags: for reading, into every cache level, as data.
        _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.intp), emit


def allocate_on_stack(builder: Any, element: Any, count: int | None = None) -> Any:
    """For intrinsics: a pointer to stack memory. LLVM promotes only the entry block's to registers."""
    with builder.goto_entry_block():
        return builder.alloca(element, count)


@intrinsic(prefer_literal=True)
def stack_array(typer: Any, like: Any, count: Any) -> Any:
    """An uninitialized array of the type of the 1-D contiguous `like`, which LLVM can keep in registers.

    It lives until the function that makes it returns.
    """
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, position = args[0], context.data_model_manager[like].get_field_position
        length = context.get_constant(types.intp, count.literal_value)
        data = allocate_on_stack(builder, context.get_data_type(like.dtype), count.literal_value)
        array = builder.insert_value(array, data, position("data"))
        array = builder.insert_value(array, length, position("nitems"))
        array = builder.insert_value(array, length, [position("shape"), 0])
        return builder.insert_value(
            array, array.type.elements[position("meminfo")](None), position("meminfo")
        )

    return like(like, count), emit


@intrinsic
def trailing_zeros(typer: Any, bits: Any) -> Any:
    """The index of an integer's lowest set bit, or its width if it is 0."""
    return bits(bits), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic(prefer_literal=True)
def splat(typer: Any, value: Any, lanes: Any) -> Any:
    """A vector of the scalar's type, with the scalar in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(value, lanes.literal_value)
    return vector(value, lanes), lambda context, builder, _, args: _broadcast(
        context, builder, args[0], value, vector
    )


@intrinsic
def lane(typer: Any, vector: Any, index: Any) -> Any:
    """`vector[index]`."""
    return vector.dtype(vector, index), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def convert(typer: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as another type, such as `np.float32` or `array.dtype`, by C's rules."""
    result = Vector(_lane_type(dtype.dtype), vector.lanes)
    old, new = _number_kind(vector), _number_kind(result)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = context.get_value_type(result)
        if target == args[0].type:
            return args[0]
        if (old == _FLOAT) != (new == _FLOAT):
            name = ("", "fptosi", "fptoui")[new] if old == _FLOAT else ("", "sitofp", "uitofp")[old]
        elif result.dtype.bitwidth > getattr(vector.dtype, "bitwidth", 1):
            name = ("fpext", "sext", "zext")[old]
        else:
            name = "fptrunc" if old == _FLOAT else "trunc"
        return getattr(builder, name)(args[0], target)

    return result(vector, dtype), emit


@intrinsic
def shuffle_type(typer: Any, dtype: Any) -> Any:
    """For `convert`: the type in which an array's values are cheapest to move between lanes."""
    element = _lane_type(dtype.dtype)
    result = types.DType(types.int32 if element.bitwidth < 32 else element)
    return result(dtype), lambda context, *_: context.get_dummy_value()


@intrinsic
def reinterpret(typer: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type. A mask has one bit a lane."""
    result = Vector(dtype.dtype, vector.lanes * getattr(vector.dtype, "bitwidth", 1) // dtype.dtype.bitwidth)
    return result(vector, dtype), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def where(typer: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """`numpy.where`. At least one of `chosen` and `other` is a vector."""
    vector = _find_vector_type(chosen, other)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        assert vector is not None
        first = _broadcast(context, builder, args[1], chosen, vector)
        return builder.select(args[0], first, _broadcast(context, builder, args[2], other, vector))

    return vector and (vector(mask, chosen, other), emit)


@intrinsic
def multiply_add(typer: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend` on floats, fused where the CPU can."""
    vector = _find_vector_type(first, second, addend)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        assert vector is not None
        values = [
            _broadcast(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True)
        ]
        return _call_vector_intrinsic(builder, "fmuladd", values[0].type, *values)

    return vector and (vector(first, second, addend), emit)


@intrinsic
def total(typer: Any, vector: Any) -> Any:
    """The sum of the lanes, in their own type. For a mask, whether any lane is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = args[0].type.element
        if _number_kind(vector) != _FLOAT:
            name = "or" if vector.dtype == types.boolean else "add"
            return _call_vector_intrinsic(builder, f"vector.reduce.{name}", element, args[0])
        result = _call_vector_intrinsic(builder, "vector.reduce.fadd", element, element(-0.0), args[0])
        result.fastmath.add("reassoc")
        return result

    return vector.dtype(vector), emit


@intrinsic
def repeat(typer: Any, vector: Any, times: Any) -> Any:
    """`numpy.repeat`, as many times as the tuple `times` has items."""
    picks = [lane for lane in range(vector.lanes) for _ in range(len(times))]
    return Vector(vector.dtype, len(picks))(vector, times), lambda _, builder, __, args: _emit_shuffle(
        builder, args[0], args[0], picks
    )


@intrinsic
def count_lanes(typer: Any, vector: Any) -> Any:
    """As a compile-time constant."""
    lanes = vector.lanes
    return types.literal(lanes)(vector), lambda context, *_: context.get_constant(types.intp, lanes)


def shuffler(picks: Sequence[int]) -> Any:
    """Make `f(a, b)`, whose lane i is lane `picks[i]` of a and b laid end to end."""

    @intrinsic
    def shuffle(typer: Any, first: Any, second: Any) -> Any:
        result = Vector(first.dtype, len(picks))
        return result(first, second), lambda _, builder, __, args: _emit_shuffle(
            builder, args[0], args[1], picks
        )

    return shuffle


def _make_unary(name: str) -> Any:
    @intrinsic
    def apply(typer: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, args: _call_vector_intrinsic(
            builder, name, args[0].type, args[0]
        )

    return apply


def _register_binary(
    function: Any, emit: Callable[[Any, int, Any, Any], Any], *, gives_mask: bool = False
) -> Any:
    """Overload `function` for vectors, by `emit(builder, number_kind, first, second)`."""

    def result_type(first: Any, second: Any) -> Vector | None:
        vector = _find_vector_type(first, second)
        return Vector(types.boolean, vector.lanes) if vector and gives_mask else vector

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _find_vector_type(*signature.args)
        assert vector is not None
        values = [
            _broadcast(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True)
        ]
        return emit(builder, _number_kind(vector), *values)

    type_callable(function)(lambda _: result_type)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(lower)
    return function


def _make_arithmetic(*by_kind: str) -> Any:
    return lambda builder, number_kind, first, second: getattr(builder, by_kind[number_kind])(first, second)


def _make_comparison(symbol: str) -> Any:
    def emit(builder: Any, number_kind: int, first: Any, second: Any) -> Any:
        floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return (floats, builder.icmp_signed, builder.icmp_unsigned)[number_kind](symbol, first, second)

    return emit


def _make_extremum(symbol: str) -> Any:
    def select(first: Any, second: Any) -> Any:
        raise TypeError("vectors exist only inside Numba kernels")

    compare = _make_comparison(symbol)
    return _register_binary(
        select, lambda builder, number_kind, a, b: builder.select(compare(builder, number_kind, a, b), a, b)
    )


absolute, floor, rint, sqrt = map(_make_unary, ("fabs", "floor", "rint", "sqrt"))
minimum, maximum = _make_extremum("<"), _make_extremum(">")

for _name, _by_kind in {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", "", ""),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "xor": ("", "xor", "xor"),
    "lshift": ("", "shl", "shl"),
    "rshift": ("", "ashr", "lshr"),
}.items():
    for _form in (f"__{_name}__", f"__i{_name}__"):
        _register_binary(getattr(operator, _form), _make_arithmetic(*_by_kind))

for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _register_binary(getattr(operator, _name), _make_comparison(_symbol), gives_mask=True)
