"""The larger or smaller of two numbers. Numba would compile its own `min` and `max` for each mix of types."""

import operator
from typing import Any

from numba import types
from numba.extending import intrinsic


def _make_extremum(comparison: Any) -> Any:
    @intrinsic
    def choose(typer: Any, first: Any, second: Any) -> Any:
        kind = typer.unify_types(first, second)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            compare = context.get_function(comparison, types.boolean(kind, kind))
            return builder.select(compare(builder, args[::-1]), args[1], args[0])

        return kind(kind, kind), emit

    return choose


larger, smaller = _make_extremum(operator.gt), _make_extremum(operator.lt)
