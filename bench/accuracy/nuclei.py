"""Score `segment_objects`, `segment` and the usual recipe against labelled nuclei.

Run as `python -m bench.accuracy.nuclei FOLDER`, where FOLDER, or its `nuclei/`, has NAME.tif or NAME.png
beside NAME.labels.tif or NAME.labels.png, in which the background is 0.
"""

import argparse
from pathlib import Path

import numpy as np
from skimage.io import imread

import gpushift as gs
from bench import results
from bench.accuracy.segmentation import measure_overlaps
from bench.cases.objects import threshold_and_watershed


def score_objects(labels: np.ndarray, truth: np.ndarray) -> float:
    """F1, where a match has an intersection over union above a half. Both have a background of 0."""
    joint = measure_overlaps(labels, truth)
    ours, theirs = joint.sum(axis=1), joint.sum(axis=0)
    matches = np.count_nonzero((3 * joint > ours[:, None] + theirs)[1:, 1:])
    return 2 * matches / (np.count_nonzero(ours[1:]) + np.count_nonzero(theirs[1:]))


def measure_lost(labels: np.ndarray, truth: np.ndarray) -> float:
    """The share of the nuclei that lie mainly in the largest region."""
    joint = measure_overlaps(labels, truth)[:, 1:]
    return np.mean(joint.argmax(axis=0)[joint.any(axis=0)] == 0)


def score(image: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    found = gs.segment_objects(image, ndim=image.ndim)
    recipe = threshold_and_watershed(image, found.parameters["diameter"])
    return {
        "segment_objects, F1": score_objects(found.labels + 1, truth),
        "Otsu and watershed, F1": score_objects(recipe, truth),
        "segment, nuclei in the background": measure_lost(gs.segment(image, ndim=image.ndim).labels, truth),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    paths = sorted(folder.glob("*.labels.*")) or sorted(folder.glob("nuclei/*.labels.*"))
    if not paths:
        parser.error(f"{folder} holds no NAME.labels files")
    scored: dict[str, list[dict[str, float]]] = {}
    for path in paths:
        image, truth = imread(path.with_name(path.name.replace(".labels", ""))), imread(path)
        scored.setdefault("stacks" if image.ndim == 3 else "images", []).append(score(image, truth))
    figures = {
        kind: {"count": len(each)} | {key: round(np.mean([own[key] for own in each]), 3) for key in each[0]}
        for kind, each in scored.items()
    }
    for kind, scores in figures.items():
        print(f"{kind}:", "; ".join(f"{key} {value}" for key, value in scores.items()))
    results.save("nuclei-accuracy", figures)


if __name__ == "__main__":
    main()
