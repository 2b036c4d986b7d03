"""How often clustering and the robust scale are right.

Run as `python -m bench.accuracy.clustering FOLDER`. The folder has an .npz for each set of
clustering-data-v1, with `points`, and `labels` with a row for each reference labeling, in which 0 is noise.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN, MeanShift
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import gpushift as gs
from bench import results


def plain_clusters(rng, most_points, apart):
    """One to eight unit Gaussians whose sizes differ up to tenfold, at least `apart` from each other."""
    axes, clusters = rng.choice([1, 2, 3, 5, 10, 32]), rng.integers(1, 9)
    centres = np.zeros((1, axes))
    while len(centres) < clusters:
        step = rng.normal(size=axes)
        new = rng.choice(centres) + step / np.linalg.norm(step) * (apart + axes**0.5) * rng.uniform(1, 2)
        if np.linalg.norm(centres - new, axis=1).min() >= apart + axes**0.5:
            centres = np.r_[centres, [new]]
    largest = np.exp(rng.uniform(np.log(min(150, most_points)), np.log(most_points)))
    truth = np.repeat(np.arange(clusters), (largest * 0.1 ** rng.random(clusters)).astype(int))
    return centres[truth] + rng.normal(size=(len(truth), axes)), truth


def same_as_scikit_learn(rng, trials=40):
    same = 0
    for trial in range(trials):
        points = plain_clusters(rng, 80, 3)[0]
        options = {"bandwidth": rng.uniform(1, 2.5) * points.shape[1] ** 0.5, "bin_seeding": trial % 2 == 1}
        options["bin_seeding"] &= points.shape[1] <= 5
        ours, theirs = (estimator(**options).fit(points) for estimator in (gs.MeanShift, MeanShift))
        same += np.array_equal(ours.labels_, theirs.labels_) and np.allclose(
            ours.cluster_centers_, theirs.cluster_centers_, rtol=0, atol=1e-9
        )
    return {"trials": trials, "same": int(same)}


METHODS = {
    "mean_shift": lambda points: gs.mean_shift(points).labels,
    "mode_tree": lambda points: gs.mode_tree(points).labels(),
    "HDBSCAN": lambda points: HDBSCAN(copy=True).fit_predict(points),
}


def score(labels, references):
    """The best adjusted Rand index, without the reference's noise, and the number of clusters."""
    index = max(adjusted_rand_score(truth[truth > 0], labels[truth > 0]) for truth in references)
    return round(index, 3), int(labels.max()) + 1


def suite(folder):
    sets = {path.stem: dict(np.load(path)) for path in sorted(folder.glob("*.npz"))}
    digits, truth = load_digits(return_X_y=True)
    figures = {}
    for method, cluster in METHODS.items():
        scores = {name: score(cluster(each["points"]), each["labels"]) for name, each in sets.items()}
        ratios = [scores[name][1] / each["labels"].max(axis=1) for name, each in sets.items()]
        figures[method] = {
            "mean_index": round(np.mean([index for index, _ in scores.values()]), 3),
            "count_within_a_factor_of_2": sum(
                bool(((ratio >= 0.5) & (ratio <= 2)).any()) for ratio in ratios
            ),
            "one_cluster": sum(count == 1 for _, count in scores.values()),
            "digits": score(cluster(digits), [truth + 1])[0],
            "index_and_count": {name: "{}, {}".format(*pair) for name, pair in scores.items()},
        }
    agreements, rng = [], np.random.default_rng(0)
    for each in sets.values():
        rows = rng.random(len(each["points"])) < 0.95
        whole, part = gs.mean_shift(each["points"]).labels[rows], gs.mean_shift(each["points"][rows]).labels
        agreements.append(adjusted_rand_score(whole, part))
    return figures | {
        "subsets_against_whole": np.round([np.mean(agreements), np.median(agreements)], 3).tolist()
    }


def no_structure(rng):
    draws = (rng.normal, rng.uniform, rng.lognormal)
    shapes = [
        (count, axes) for count in (30, 300, 3_000) * 4 + (14_000, 100_000) for axes in (1, 2, 3, 10, 32)
    ]
    counts = [len(gs.mean_shift(draw(size=shape)).sizes) for shape in shapes for draw in draws]
    return {"trials": len(counts), "one_cluster": counts.count(1)}


def summary_against_every_seed(rng):
    shares = {}
    for axes in (2, 3, 6):
        points = rng.normal(size=(30_000, axes))
        points[:12_000, 0] += 4.5
        quick, full = (
            gs.mean_shift(points, 1.2 * axes**0.5, seeds=seeds).labels for seeds in ("auto", "all")
        )
        shares[f"{axes} axes"] = round(float(np.mean(quick == full)), 4)
    return shares


def robust_scale(rng, trials=100):
    outliers = {
        "uniform within 50": lambda count: rng.uniform(-50, 50, count),
        "uniform within 12": lambda count: rng.uniform(-12, 12, count),
        "a second peak at 9": lambda count: rng.normal(9, 0.7, count),
    }
    within = {}
    for name, draw in outliers.items():
        for count in (100, 300, 1_000):
            sets = (np.r_[rng.normal(size=count * 3 // 10), draw(count * 7 // 10)] for _ in range(trials))
            within[f"{name}, n = {count}"] = sum(abs(gs.robust_scale(one) - 1) <= 0.3 for one in sets)
    return {"trials": trials, "within_30_percent": within}


if __name__ == "__main__":
    measures = (same_as_scikit_learn, no_structure, summary_against_every_seed, robust_scale)
    figures = {measure.__name__: measure(np.random.default_rng(2024)) for measure in measures}
    figures["suite"] = suite(Path(sys.argv[1]))
    print(json.dumps(figures, indent=1))
    results.save("clustering-accuracy", figures)
