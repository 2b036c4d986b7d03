"""How often clustering and the robust scale are right, on seeded synthetic data. It needs no data folder."""

import json

import numpy as np
from sklearn.cluster import MeanShift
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


def defaults(rng, trials=150):
    counted = matched = 0
    for _ in range(trials):
        points, truth = plain_clusters(rng, 10_000, 6)
        found = gs.mean_shift(points)
        counted += len(found.sizes) == truth.max() + 1
        matched += adjusted_rand_score(truth, found.labels) > 0.98
    return {"trials": trials, "right_count": int(counted), "rand_above_0.98": int(matched)}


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
    measures = (same_as_scikit_learn, defaults, summary_against_every_seed, robust_scale)
    figures = {measure.__name__: measure(np.random.default_rng(2024)) for measure in measures}
    print(json.dumps(figures, indent=1))
    results.save("clustering-accuracy", figures)
