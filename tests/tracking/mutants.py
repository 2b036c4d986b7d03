"""Check that the states of steps.py reach every rule: `python -m tests.tracking.mutants`.

Each rule of policy.py is removed in turn from the array code alone, and some step must then differ from
Numba's. A rule is a condition, a clause of one, a bound, or a write to a record.
"""

import ast
import copy
import inspect
import signal
import sys
from unittest import mock

import numpy as np

import gpushift as gs
from gpushift.ops.track import policy
from tests.backends import Backend
from tests.tracking.steps import STEPS, find_differences, take_numba_step, take_step


def iter_replacements(node):
    """What the node becomes without each of its rules."""
    if isinstance(node, ast.If):
        yield from (ast.If(ast.Constant(value), node.body, node.orelse) for value in (True, False))
    elif isinstance(node, ast.IfExp):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.BoolOp):
        for dropped in node.values:
            kept = [value for value in node.values if value is not dropped]
            yield ast.BoolOp(node.op, kept) if kept[1:] else kept[0]
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("min", "max"):
        yield from node.args
    elif isinstance(node, ast.AugAssign | ast.Assign) and ast.unparse(node).startswith(
        ("motion.", "search.")
    ):
        yield ast.Pass()


def iter_mutants():
    tree = ast.parse(inspect.getsource(policy))
    for node in ast.walk(tree):
        for replacement in iter_replacements(node):
            mutant = ast.fix_missing_locations(copy.deepcopy(tree, {id(node): replacement}))
            namespace = {}
            exec(compile(mutant, "mutant", "exec"), namespace)
            old, new = (ast.unparse(part).partition("\n")[0] for part in (node, replacement))
            yield f"line {node.lineno}: {old}  ->  {new}", namespace


def give_up(*_):
    raise TimeoutError("the search does not end")


def is_noticed(name):
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, 2)
    try:
        with gs.config(kernels="off"), np.errstate(all="ignore"):
            found = take_step(name, Backend("portable", np.zeros(1)))
    except (ArithmeticError, IndexError, ValueError, TypeError, MemoryError, TimeoutError):
        return True
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return bool(find_differences(name, found))


def main():
    for name in STEPS:
        take_numba_step(name)  # Before the policy is changed.
        assert not is_noticed(name), name
    order, survivors, count = list(STEPS), [], 0
    for description, namespace in iter_mutants():
        functions = {key: value for key, value in namespace.items() if inspect.isfunction(value)}
        with mock.patch.multiple(policy, **functions):
            name = next(filter(is_noticed, order), None)
        count += 1
        if name is None:
            survivors.append(description)
    print(f"{count - len(survivors)} of {count} removals were noticed", *survivors, sep="\n")
    sys.exit(bool(survivors))


if __name__ == "__main__":
    main()
