"""Fixed-width vectors for Numba kernels, on LLVM's generic vector types, so they run on any CPU.

Numba's auto-vectoriser widens narrow integers and gives up on many loops. A vector here keeps its
element type through `+ - * / & | ^ << >>`, integers wrap, and a scalar operand takes the vector's type.
Comparisons give masks. Lane counts must be compile-time constants.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        super().__init__(f"Vector({self.dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _family(vector: Vector) -> int:
    """0 for floats, 1 for signed integers, 2 for unsigned integers and masks."""
    return 0 if isinstance(vector.dtype, types.Float) else 1 if getattr(vector.dtype, "signed", False) else 2


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on its last argument's vector type."""
    over = args[-1].type
    signature = ir.FunctionType(result, [arg.type for arg in args])
    full_name = f"llvm.{name}.v{over.count}{over.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), args)


def _shuffle(builder: Any, first: Any, second: Any, picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(picks)), list(picks)))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), None)
    single = builder.insert_element(blank, context.cast(builder, value, kind, vector.dtype), _I32(0))
    return _shuffle(builder, single, blank, [0] * vector.lanes)


def _common(*kinds: Any) -> Vector | None:
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, Vector) else None


def _pointer(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if config.BOUNDSCHECK:
        for end in (index, builder.add(index, index.type(vector.lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(typer: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` neighbouring elements of a contiguous array, from a flat index."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, vector), align=1)

    return vector(array, index, lanes), emit


@intrinsic
def store(typer: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector into a contiguous array of its element type, at a flat index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, vector), align=1)

    return (types.void(array, index, vector), emit) if array.dtype == vector.dtype else None


@intrinsic
def prefetch(typer: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line at a flat index, which may be out of range."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, _I32(0), _I32(3), _I32(1)])  # To read, kept close, as data.

    return types.void(array, types.intp), emit


@intrinsic(prefer_literal=True)
def splat(typer: Any, value: Any, lanes: Any) -> Any:
    """A vector of the scalar's type, with the scalar in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(value, lanes.literal_value)
    return vector(value, lanes), lambda context, builder, _, args: _spread(
        context, builder, args[0], value, vector
    )


@intrinsic
def lane(typer: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, index), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def convert(typer: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as another type, such as `np.float32` or `array.dtype`, by C's rules."""
    result = Vector(dtype.dtype, vector.lanes)
    old, new = _family(vector), _family(result)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = context.get_value_type(result)
        if target == args[0].type:
            return args[0]
        if (old == 0) != (new == 0):
            name = ("", "fptosi", "fptoui")[new] if old == 0 else ("", "sitofp", "uitofp")[old]
        elif result.dtype.bitwidth > getattr(vector.dtype, "bitwidth", 1):
            name = ("fpext", "sext", "zext")[old]
        else:
            name = "trunc" if old else "fptrunc"
        return getattr(builder, name)(args[0], target)

    return result(vector, dtype), emit


@intrinsic
def shuffle_type(typer: Any, dtype: Any) -> Any:
    """For `convert`: the type in which an array's values are cheapest to move between lanes."""
    result = types.DType(types.int32 if dtype.dtype.bitwidth < 32 else dtype.dtype)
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
    vector = _common(chosen, other)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        assert vector is not None
        first = _spread(context, builder, args[1], chosen, vector)
        return builder.select(args[0], first, _spread(context, builder, args[2], other, vector))

    return vector and (vector(mask, chosen, other), emit)


@intrinsic
def multiply_add(typer: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend` on floats, fused where the CPU can."""
    vector = _common(first, second, addend)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        assert vector is not None
        values = [_spread(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True)]
        return _call(builder, "fmuladd", values[0].type, *values)

    return vector and (vector(first, second, addend), emit)


@intrinsic
def total(typer: Any, vector: Any) -> Any:
    """The sum of the lanes, in their own type. For a mask, whether any lane is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = args[0].type.element
        if _family(vector):
            name = "or" if vector.dtype == types.boolean else "add"
            return _call(builder, f"vector.reduce.{name}", element, args[0])
        result = _call(builder, "vector.reduce.fadd", element, element(-0.0), args[0])
        result.fastmath.add("reassoc")
        return result

    return vector.dtype(vector), emit


def shuffler(picks: Sequence[int]) -> Any:
    """Make `f(a, b)`, whose lane i is lane `picks[i]` of a and b laid end to end."""

    @intrinsic
    def shuffle(typer: Any, first: Any, second: Any) -> Any:
        result = Vector(first.dtype, len(picks))
        return result(first, second), lambda _, builder, __, args: _shuffle(builder, args[0], args[1], picks)

    return shuffle


def _unary(name: str) -> Any:
    @intrinsic
    def apply(typer: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, args: _call(builder, name, args[0].type, args[0])

    return apply


def _binary(function: Any, emit: Callable[[Any, int, Any, Any], Any], *, gives_mask: bool = False) -> Any:
    def result_type(first: Any, second: Any) -> Vector | None:
        vector = _common(first, second)
        return Vector(types.boolean, vector.lanes) if vector and gives_mask else vector

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _common(*signature.args)
        assert vector is not None
        values = [_spread(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True)]
        return emit(builder, _family(vector), *values)

    type_callable(function)(lambda _: result_type)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(lower)
    return function


def _instruction(*by_family: str) -> Any:
    return lambda builder, family, first, second: getattr(builder, by_family[family])(first, second)


def _comparison(symbol: str) -> Any:
    def emit(builder: Any, family: int, first: Any, second: Any) -> Any:
        floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return (floats, builder.icmp_signed, builder.icmp_unsigned)[family](symbol, first, second)

    return emit


def _selection(symbol: str) -> Any:
    def select(first: Any, second: Any) -> Any:
        raise TypeError("vectors exist only inside Numba kernels")

    compare = _comparison(symbol)
    return _binary(select, lambda builder, family, a, b: builder.select(compare(builder, family, a, b), a, b))


absolute, floor, rint, sqrt = map(_unary, ("fabs", "floor", "rint", "sqrt"))
minimum, maximum = _selection("<"), _selection(">")

for _name, _by_family in {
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
        _binary(getattr(operator, _form), _instruction(*_by_family))

for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _binary(getattr(operator, _name), _comparison(_symbol), gives_mask=True)
