"""Pairs of x and y for Numba, as vectors of two float64."""

from typing import Any

from numba import float32, float64, int64, types
from numba.extending import intrinsic

from gpushift.backend import simd

Pair = Any
_PAIR, _STORED = simd.Vector(float64, 2), simd.Vector(float32, 2)


@intrinsic
def pair(typer: Any, x: Any, y: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(_PAIR)(None)
        for lane, value in enumerate(args):
            vector = builder.insert_element(vector, value, context.get_constant(int64, lane))
        return vector

    return _PAIR(float64, float64), emit


def _splitter(kind: Any) -> Any:
    @intrinsic
    def split(typer: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            lanes = (builder.extract_element(args[0], context.get_constant(int64, lane)) for lane in range(2))
            values = [context.cast(builder, value, vector.dtype, kind) for value in lanes]
            return context.make_tuple(builder, signature.return_type, values)

        return types.UniTuple(kind, 2)(vector), emit

    return split


floats, integers = _splitter(float64), _splitter(int64)


def _address(context: Any, builder: Any, field: Any, value: Any) -> Any:
    return builder.bitcast(
        context.make_array(field)(context, builder, value).data, context.get_value_type(_STORED).as_pointer()
    )


@intrinsic
def read(typer: Any, field: Any) -> Any:
    """A record's field of two float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_address(context, builder, field, args[0]), align=4)
        return builder.fpext(stored, context.get_value_type(_PAIR))

    return _PAIR(field), emit


@intrinsic
def write(typer: Any, field: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored = builder.fptrunc(args[1], context.get_value_type(_STORED))
        builder.store(stored, _address(context, builder, field, args[0]), align=4)

    return types.void(field, _PAIR), emit
