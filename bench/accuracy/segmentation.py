"""Score `segment` and its peer against people's segmentations of BSDS500 photos.

Run as `python -m bench.accuracy.segmentation FOLDER`, where FOLDER, or its `bsds/`, has ID.jpg and ID.mat.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat
from skimage.segmentation import felzenszwalb, slic

import gpushift as gs
from bench import results
from bench.cases.segmentation import salted

METHODS = {
    "gpushift": lambda photo: gs.segment(photo).labels,
    "gpushift, in grey": lambda photo: gs.segment(np.asarray(Image.fromarray(photo).convert("L"))).labels,
    "gpushift, 5% salt and pepper": lambda photo: gs.segment(salted(photo)).labels,
    "felzenszwalb(600, 0.8, 1000)": lambda photo: felzenszwalb(photo, 600, 0.8, 1000),
}
SUPERPIXELS = {  # SLIC gives fewer than it is asked for.
    "gpushift, n_regions=400": lambda photo: gs.segment(photo, n_regions=400).labels,
    "slic(n_segments=460)": lambda photo: slic(photo, 460, start_label=0),
}


def measure_overlaps(labels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The share of the pixels that each region has in common with each true one."""
    shape = (int(labels.max()) + 1, int(truth.max()) + 1)
    pairs = np.ravel_multi_index((labels.ravel(), truth.ravel()), shape)
    return np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape) / labels.size


def score_superpixels(labels: np.ndarray, truths: list[np.ndarray]) -> dict[str, float]:
    """The achievable accuracy is the share of pixels that lie in their superpixel's main true region."""
    areas = np.bincount(labels.ravel())
    return {
        "achievable_accuracy": np.mean(
            [measure_overlaps(labels, truth).max(axis=1).sum() for truth in truths]
        ),
        "variation_of_area": areas.std() / areas.mean(),
        "regions": len(areas),
    }


def compare(labels: np.ndarray, truth: np.ndarray) -> tuple[float, float, float]:
    """The covering of the truth, the Rand index, and the variation of information in bits."""
    joint = measure_overlaps(labels, truth)
    ours, theirs = joint.sum(axis=1), joint.sum(axis=0)
    overlap = joint / np.maximum(ours[:, None] + theirs - joint, 1e-12)

    def entropy(fractions: np.ndarray) -> float:
        return -np.sum(fractions[fractions > 0] * np.log2(fractions[fractions > 0]))

    rand = 1 - ours @ ours - theirs @ theirs + 2 * np.sum(joint**2)
    return overlap.max(axis=0) @ theirs, rand, 2 * entropy(joint) - entropy(ours) - entropy(theirs)


def summarize(photos: list[tuple[int, np.ndarray]]) -> dict[str, float]:
    """Covering pools all the segmentations. The other two are means over photos."""
    _, rand, variation = np.mean([scores.mean(axis=0) for _, scores in photos], axis=0)
    return {
        "covering": round(np.concatenate([scores[:, 0] for _, scores in photos]).mean(), 3),
        "rand_index": round(rand, 3),
        "variation_of_information": round(variation, 3),
        "median_regions": np.median([count for count, _ in photos]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    paths = sorted(folder.glob("*.mat")) or sorted(folder.glob("bsds/*.mat"))
    if not paths:
        parser.error(f"{folder} holds no ID.mat files")
    scored: dict[str, list[tuple[int, np.ndarray]]] = {name: [] for name in METHODS}
    judged: dict[str, list[dict[str, float]]] = {name: [] for name in SUPERPIXELS}
    for path in paths:
        photo = np.asarray(Image.open(path.with_suffix(".jpg")))
        truths = [person["Segmentation"][0, 0] for person in loadmat(path)["groundTruth"][0]]
        for name, method in METHODS.items():
            labels = method(photo)
            scored[name].append((labels.max() + 1, np.array([compare(labels, truth) for truth in truths])))
        for name, method in SUPERPIXELS.items():
            judged[name].append(score_superpixels(method(photo), truths))
    # The defaults were chosen on the even places, in the order of the files' names.
    halves = {"all": slice(None), "tuning half": slice(0, None, 2), "other half": slice(1, None, 2)}
    figures = {
        name: {half: summarize(scored[name][part]) for half, part in halves.items()} for name in METHODS
    }
    for name, by_half in figures.items():
        for half, scores in by_half.items():
            print(f"{name}, {half}:", ", ".join(f"{key} {value}" for key, value in scores.items()))
    superpixels = {
        name: {key: round(np.mean([photo[key] for photo in photos]), 3) for key in photos[0]}
        for name, photos in judged.items()
    }
    for name, scores in superpixels.items():
        print(f"{name}:", ", ".join(f"{key} {value}" for key, value in scores.items()))
    results.save(
        "segmentation-accuracy", {"photos": len(paths), "methods": figures, "superpixels": superpixels}
    )


if __name__ == "__main__":
    main()
