"""Time what the cost ledger counts: the host's microseconds for one launch, array call, wait or upload."""

import argparse

import numpy as np

import gpushift as gs
from bench import results
from bench.timing import Case, Setting, emulated_if, measure
from gpushift.backend.arrays import move_like, namespace, to_host


def measure_prices(setting: Setting) -> dict[str, float]:
    small, large = (setting.array(np.ones(shape, np.float32)) for shape in ((8, 8), (1024, 1024)))
    xp, host, repeats = namespace(small), np.ones(8), 2 if setting.quick else 50
    # A mix in about the proportions of clustering, which makes the most array calls.
    mixed = [lambda: small + small] * 5 + [lambda: xp.astype(small, xp.int64), lambda: xp.sum(small)]
    mixed += [lambda: xp.concat([small, small]), lambda: xp.argsort(small[0])]

    def microseconds(*calls):
        case = Case("", lambda: [call() for _ in range(repeats) for call in calls])
        return measure(case, setting, 0.02)["gpushift"]["median_ms"] * 1e3 / repeats / len(calls)

    return {
        "launches": microseconds(lambda: gs.blur(small, 1)),
        "array_calls": microseconds(*mixed),
        "waits": microseconds(lambda: to_host(small)),
        "uploads": microseconds(lambda: move_like(host, small)),
        "link_bytes": microseconds(lambda: to_host(large)) / large.nbytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.prices", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on the emulator; saves nothing")
    rehearsal = parser.parse_args().rehearse
    with emulated_if(rehearsal):
        prices = measure_prices(Setting("cuda", "cupy", rehearsal, None, rehearsal))
    prices = {name: float(f"{price:.3g}") for name, price in prices.items()}
    print(prices)
    if not rehearsal:
        results.save("prices-gpu", {"microseconds": prices})


if __name__ == "__main__":
    main()
