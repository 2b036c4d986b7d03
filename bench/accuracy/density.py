"""The default density beside SciPy's and KDEpy's, on the Marron-Wand mixtures and on real columns.

Run as `python -m bench.accuracy.density [FOLDER]`. The folder holds marron_wand.json, and may hold
columns.npz, with one array a column.
"""

import json
import sys
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from KDEpy.bw_selection import improved_sheather_jones
from scipy import stats

import gpushift as gs
from bench import results

REPEATS = {1_000: 40, 100_000: 8}
BOUNDS, NODES = (-6, 6), 8192
PEERS = ("isj", "SciPy", "KDEpy ISJ")
SPLITS, MAX_HELD_OUT = 5, 1500


def errors(points: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Every bandwidth is scored through the same estimator, so that only the choice differs."""
    bandwidths = {
        "auto": "auto",
        "isj": "isj",
        "SciPy": float(np.sqrt(stats.gaussian_kde(points).covariance[0, 0])),
        "KDEpy ISJ": float(improved_sheather_jones(points[:, None])),
    }
    found = {name: gs.kde(points, h, bounds=BOUNDS, shape=NODES) for name, h in bandwidths.items()}
    return {name: np.trapezoid((d.values - truth) ** 2, d.axes[0]) for name, d in found.items()}


def mean_errors(mixture: dict, count: int) -> dict[str, float]:
    weights, means, sds = (np.array(mixture[key]) for key in ("weights", "means", "sds"))
    truth = stats.norm.pdf(np.linspace(*BOUNDS, NODES)[:, None], means, sds) @ weights
    rng, trials = np.random.default_rng([mixture["id"], count]), []
    for _ in range(REPEATS[count]):
        parts = rng.choice(len(weights), count, p=weights)
        trials.append(errors(rng.normal(means[parts], sds[parts]), truth))
    return {name: float(f"{np.mean([trial[name] for trial in trials]):.3g}") for name in trials[0]}


def score_column(column: np.ndarray) -> dict[str, float]:
    """On a held-out third: the gain in nats a point over SciPy's better scale, and the 95% region's share."""
    gains, shares = [], []
    for seed in range(SPLITS):
        new, known = np.split(
            np.random.default_rng(seed).permutation(column), [min(len(column) // 3, MAX_HELD_OUT)]
        )
        peers = [stats.gaussian_kde(known).logpdf(new).mean()]
        if column.min() > 0:
            peers.append((stats.gaussian_kde(np.log(known)).logpdf(np.log(new)) - np.log(new)).mean())
        density = gs.kde(known)
        gains.append(density.log(new).mean() - max(peers))
        shares.append(np.mean(density(new) >= density.levels(0.95)))
    return {"gain": round(float(np.median(gains)), 3), "coverage": round(float(np.mean(shares)), 3)}


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[2] / "tests/density/data"
    mixtures = json.loads(next(folder.rglob("marron_wand.json")).read_text())["densities"]
    warnings.filterwarnings("ignore", "the grid is too coarse")
    table = {
        mixture["name"]: {count: mean_errors(mixture, count) for count in REPEATS} for mixture in mixtures
    }
    columns = [(count, name) for count in REPEATS for name in ("auto", *PEERS)]
    print("| Density |", " | ".join(f"{name}, n = {count:,}" for count, name in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for title, row in table.items():
        cells = [
            f"{row[n][name] * 1e4:.3g}" if name == "auto" else f"{row[n][name] / row[n]['auto']:.2f}"
            for n, name in columns
        ]
        print(f"| {title.replace('_', ' ')} |", " | ".join(cells), "|")
    ratios = {
        f"{name}, n = {count}": round(
            geometric_mean(row[count][name] / row[count]["auto"] for row in table.values()), 2
        )
        for count, name in columns
        if name != "auto"
    }
    print("Geometric means of the ratios to auto:", ratios)
    real = {
        name: score_column(x) for path in folder.rglob("columns.npz") for name, x in np.load(path).items()
    }
    for name, row in real.items():
        print(name, row)
    figures = {"repeats": REPEATS, "mise": table, "ratio_to_auto": ratios, "columns": real}
    results.save("density-accuracy", figures)


if __name__ == "__main__":
    main()
