"""Count what each public call asks of a GPU, without one, and fail if a count is over its budget.

Each call runs at full size on the tests' emulated CuPy, through the real launcher and each op's cuda.py, with
an H100's limits. A launch is counted and not executed: the op's CPU twin supplies its result, so that the
rounds and sizes that follow are the real ones. The counts are exact. The host's time is an estimate, from
the prices that `python -m bench.gpu prices` measured.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np

import gpushift as gs
from bench import results
from bench.calls import CALLS, Call, Counts
from gpushift import ops
from gpushift.backend import launcher
from tests import backends
from tests.emulator import driver, memory
from tests.emulator.memory import DeviceArray, Traffic

_H100 = launcher.Limits(shared_bytes=227 * 1024, multiprocessors=132)


class _CountedFunction:
    """Takes the place of the emulator's compiled kernel."""

    shared_size_bytes = 0

    def __init__(self, owner, code, expression, options):
        self.owner, self.expression = owner, expression

    def __call__(self, grid, block, args, *, shared_mem=0):
        self.owner.take_arrays()
        self.owner.launches.append(self.expression)


def _to_host(value):
    if isinstance(value, DeviceArray):
        return value.memory
    if not isinstance(value, tuple):
        return value
    plain = next((base for base in type(value).__mro__ if "_fields" in vars(base)), None)
    return (plain._make if plain else tuple)(map(_to_host, value))


def _fill(result, values):
    """The CPU's values on the card, in the layout of the CUDA twin's result."""
    if isinstance(values, tuple):
        return getattr(values, "_make", tuple)(map(_fill, result, values))
    if not isinstance(values, np.ndarray):
        return values
    if result.shape != values.shape:
        return DeviceArray(values)
    result.memory[...] = values
    return result


def _with_results_of_cpu(on_card, on_cpu, portable, launches, owned):
    """Run the CUDA twin for its counts. If it launched a kernel of its own, the CPU supplies the result."""

    @wraps(on_card)
    def call(*args):
        before = len(launches) - owned[0]
        result = on_card(*args)
        if len(launches) - owned[0] == before:
            return result
        owned[0] = len(launches) - before
        args = _to_host(args)
        with gs.config(workers=1 if on_card.__name__ == "sum_borders" else None):  # Threads split borders.
            values = on_cpu(*args)
            values = portable(*args) if values is NotImplemented else values
        return _fill(result, values)

    return call


def _cuda_twins():
    """The module and the name of each CUDA twin, with the CPU's twin and the portable function."""
    for path in sorted(Path(ops.__file__).parent.glob("*/cuda.py")):
        cuda, cpu, portable = (
            import_module(f"gpushift.ops.{path.parent.name}.{twin}") for twin in ("cuda", "cpu", "portable")
        )
        for name, function in vars(cuda).items():
            is_own = getattr(function, "__module__", None) == cuda.__name__ and name[0] != "_"
            if is_own and hasattr(portable, name):
                yield cuda, name, getattr(cpu, name, getattr(portable, name)), getattr(portable, name)


@contextmanager
def counting() -> Iterator[backends.Backend]:
    """An emulated card that counts. Use it in a fresh process, as ops and kernels cache what it replaces."""
    with ExitStack() as stack:
        backend, owned = stack.enter_context(backends.use("emulated-cupy")), [0]
        patches = [
            mock.patch.object(driver, "_Function", _CountedFunction),
            mock.patch.object(launcher, "_limits", return_value=_H100),
            mock.patch.object(memory, "POISON", 0),  # A twin may read what its kernel would have written.
        ]
        for module, name, on_cpu, portable in _cuda_twins():
            twin = _with_results_of_cpu(
                getattr(module, name), on_cpu, portable, backend.driver.launches, owned
            )
            patches.append(mock.patch.object(module, name, twin))
        for patch in patches:
            stack.enter_context(patch)
        yield backend


def count(call: Call, backend: backends.Backend) -> Counts:
    def totals():
        return np.array([len(backend.driver.launches), *map(partial(getattr, Traffic), Counts._fields[1:])])

    run = call.start(backend.array, call.cpu_size or call.size)
    before = totals()
    run()
    return Counts(*(totals() - before).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ledger", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="count the calls whose name matches")
    pattern, prices, over = parser.parse_args().pattern, results.load("prices-gpu").get("microseconds"), []
    print(f"{'':50}", *(f"{name:>12}" for name in (*Counts._fields, "est. host ms")))
    with counting() as backend:
        for call in CALLS:
            if not re.search(pattern, call.name):
                continue
            counts = count(call, backend)
            host = f"{np.dot(counts, [prices[name] for name in Counts._fields]) / 1e3:.2f}" if prices else ""
            print(f"{call.name:50}", *(f"{value:12,}" for value in counts), f"{host:>12}", flush=True)
            pairs = zip(Counts._fields, counts, call.budget, strict=True)
            over += [
                f"{call.name}: {name} is {has:,}, over {most:,}" for name, has, most in pairs if has > most
            ]
    sys.exit("\n".join(over) or None)


if __name__ == "__main__":
    main()
