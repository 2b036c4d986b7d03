"""Every public call at full size, with its budget of work for a GPU.

`bench.ledger` counts these, and `bench.gpu` checks and times them on a card.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gpushift as gs
from bench.images import micrograph, mosaic, salted, wide_shape
from bench.points import blobs, embeddings


class Counts(NamedTuple):
    launches: int
    array_calls: int = 0
    waits: int = 0
    uploads: int = 0
    link_bytes: int = 0


class Call(NamedTuple):
    name: str
    size: int  # Pixels or points.
    make: Callable[[int], np.ndarray]
    prepare: Callable[[Any], Callable[[], Any]]  # From the input on its device to a call that gives an array.
    budget: Counts  # A tenth above the counts where those depend on the data. Lower it with each gain.
    target_ms: float | None = None  # On an H100.
    tolerance: float = 0  # Between the GPU's result and the CPU's, as a fraction of the largest value.
    cpu_size: int | None = None  # Where the CPU must do the work too, if `size` would take it minutes.

    def start(self, put: Callable[[np.ndarray], Any], size: int) -> Callable[[], Any]:
        return self.prepare(put(self.make(size)))


def _noise(dtype, pixels, channels=()):
    return (np.random.default_rng(0).random((*wide_shape(pixels), *channels), np.float32) * 255).astype(dtype)


def _photo(pixels):
    return mosaic(*wide_shape(pixels))


def _micrograph(pixels):
    return micrograph(wide_shape(pixels), 24)


def _grey(pixels):
    return _photo(pixels)[..., 1].copy()


def _clip(pixels):
    return np.stack([np.roll(_photo(pixels), (step, 2 * step), axis=(0, 1)) for step in range(4)])


def _points(axes, count, reach=10):
    return blobs(count, axes, reach=reach).astype(np.float32)


def _ring(count):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, count)
    return (np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.07, (count, 2))).astype(np.float32)


def _boxes(frame, count):
    """A large box, or many small ones at random."""
    size, rng = np.array(frame.shape[1::-1]), np.random.default_rng(0)
    if count == 1:
        return np.array([[0.12, 0.04, 0.1, 0.22]]) * np.tile(size, 2)
    count = max(2, count * size.prod() // FULL_HD)
    return np.hstack([rng.uniform(0, 0.9, (count, 2)) * size, rng.uniform(0.02, 0.05, (count, 2)) * size[0]])


def _calling(function):
    return lambda array: partial(function, array)


def _tracking(kind, count, lost=False):
    def prepare(clip):
        frames = [clip[index] for index in (1, 2, 3, 2, 1, 0)]
        tracker = kind(clip[0], [[20, 20, 24, 24]] if lost else _boxes(clip[0], count))
        coming = itertools.cycle([clip[0] * 0] if lost else frames)
        return lambda: tracker.update(next(coming)).boxes

    return prepare


def _detecting(count):
    def prepare(clip):
        frames, boxes = [clip[index] for index in (1, 0)], _boxes(clip[0], count)
        tracker, coming = gs.Tracker(clip[0], boxes), itertools.cycle(frames)
        return lambda: tracker.update(next(coming), boxes).boxes

    return prepare


def _method(fit, method):
    """`method(result, array)` of a result that was made beforehand."""
    return lambda array: partial(method, fit(array), array)


def _accumulated(points):
    return gs.DensityAccumulator([(-8, 8)] * 2, 512).add(points).density(0.15).values


FULL_HD, FOUR_K, MILLION = 1920 * 1080, 3840 * 2160, 1_000_000
_floats, _plane, _cloud = partial(_noise, "f4"), partial(_points, 2, reach=3), partial(_points, 3)

CALLS = [
    *(
        Call(
            f"blur, 4K float32, σ = {s}",
            FOUR_K,
            _floats,
            _calling(partial(gs.blur, sigma=s)),
            Counts(1 + (s > 2)),
            0.12,
            2e-6,  # At σ = 50 each side is up to 1e-6 from the exact result.
        )
        for s in (1, 2, 5, 20, 50)
    ),
    Call("blur, 1080p RGB uint8, σ = 5", FULL_HD, _photo, _calling(partial(gs.blur, sigma=5)), Counts(2)),
    Call(
        "blur, 32 images of 224², a σ for each",
        32 * 224 * 224,
        lambda pixels: _noise("f4", pixels // 32, (32, 3)).transpose(2, 3, 0, 1).copy(),
        _calling(lambda x: gs.blur(x, np.linspace(3, 10, 32), channel_axis=1)),
        Counts(2, 0, 0, 2, 2304),
        None,
        1e-6,
    ),
    Call(
        "box_blur, 4K float32, radius 20",
        FOUR_K,
        _floats,
        _calling(lambda x: gs.box_blur(x, 20)),
        Counts(2),
        None,
        1e-6,
    ),
    Call(
        "ranklets, 1080p uint8, size 8",
        FULL_HD,
        _grey,
        _calling(lambda x: gs.ranklets(x, 8)),
        Counts(1),
        0.15,
    ),
    Call(
        "ranklets, 1080p uint8, size 64",
        FULL_HD,
        _grey,
        _calling(lambda x: gs.ranklets(x, 64)),
        Counts(1),
        0.9,
    ),
    Call(
        "ranklet, a million values",
        MILLION,
        _plane,
        _calling(lambda x: gs.ranklet(x[:, 0], x[:, 1])),
        Counts(0, 17),
    ),
    Call(
        "kde, 10 million 2-D points, 1024×1024",
        10 * MILLION,
        _plane,
        _calling(lambda x: gs.kde(x, 0.07, shape=1024, bounds=(-8, 8)).values),
        Counts(3, 8, 4, 3, 82_000),
        1.5,
        1e-5,
    ),
    Call(
        "kde with defaults, 10 million 2-D points",
        10 * MILLION,
        _plane,
        _calling(lambda x: gs.kde(x).values),
        Counts(4, 24, 6, 5, 120_000),
        4,
        1e-4,
    ),
    Call(
        "select_bandwidth, a million 2-D points",
        MILLION,
        _plane,
        _calling(gs.select_bandwidth),
        Counts(2, 16, 4, 4, 100_000),
        None,
        1e-4,
    ),
    Call(
        "kde with defaults, 10 million skewed 2-D points",
        10 * MILLION,
        lambda count: np.exp(_plane(count) / 2),
        _calling(lambda x: gs.kde(x).values),
        Counts(7, 30, 7, 8, 130_000),
        None,
        1e-3,
    ),
    Call(
        "kde_batch, 500 sets of 1,000 2-D points",
        MILLION // 2,
        _plane,
        _calling(lambda x: gs.kde_batch(x.reshape(-1, min(len(x), 1000), 2), shape=64).values),
        Counts(1, 170, 10, 17, 2_200_000),
        None,
        1e-5,
    ),
    Call(
        "DensityAccumulator, a million 2-D points",
        MILLION,
        _plane,
        _calling(_accumulated),
        Counts(4, 25, 4, 3, 83_000),
        None,
        1e-5,
    ),
    Call(
        "Density.log, 20,000 6-D points",
        20_000,
        partial(_points, 6),
        _method(lambda x: gs.kde(x, 0.5), gs.Density.log),
        Counts(2, 14, 1, 3, 170),
        None,
        1e-5,
    ),
    *(
        Call(
            f"mean_shift_filter, 1080p RGB, radii {r} and 20",
            FULL_HD,
            _photo,
            _calling(partial(gs.mean_shift_filter, spatial_radius=r, color_radius=20)),
            Counts(2),
            target,
        )
        for r, target in ((5, None), (10, 2))
    ),
    Call(
        "segment, 1080p RGB",
        FULL_HD,
        _photo,
        _calling(lambda x: gs.segment(x).labels),
        Counts(15, 31, 6, 4, 1_750_000),
        6,
    ),
    Call(
        "segment, 1080p RGB, 5% salt and pepper",
        FULL_HD,
        lambda n: salted(_photo(n)),
        _calling(lambda x: gs.segment(x).labels),
        Counts(19, 37, 7, 6, 2_100_000),
    ),
    Call(
        "segment, 1080p, 6 bands with salt and pepper",
        FULL_HD,
        lambda n: salted(np.dstack([_photo(n), _photo(n)[::-1]])).astype(np.uint16),
        _calling(lambda x: gs.segment(x, channel_axis=-1).labels),
        Counts(20, 36, 7, 5, 11_000_000),
    ),
    Call(
        "segment, 1080p RGB, 2,000 regions",
        FULL_HD,
        _photo,
        _calling(lambda x: gs.segment(x, n_regions=max(2, x.shape[0] * x.shape[1] // 1036)).labels),
        Counts(15, 60, 6, 10, 8_700_000),
    ),
    Call(
        "segment_objects, 1080p uint16",
        FULL_HD,
        _micrograph,
        _calling(lambda x: gs.segment_objects(x).labels),
        Counts(47, 53, 8, 3, 500_000),
        4,
    ),
    Call(
        "segment_objects, 1080p uint16, 5% salt and pepper",
        FULL_HD,
        lambda n: salted(_micrograph(n)[..., None]),
        _calling(lambda x: gs.segment_objects(x).labels),
        Counts(51, 60, 9, 5, 960_000),
    ),
    Call(
        "Segmentation.at, 1080p RGB",
        FULL_HD,
        _photo,
        _method(gs.segment, lambda s, _: s.at(scale=0.3).labels),
        Counts(0, 1, 0, 1, 29_000),
    ),
    Call(
        "Segmentation.table, 1080p RGB",
        FULL_HD,
        _photo,
        _method(gs.segment, lambda s, _: s.table()["area"]),
        Counts(3, 10, 2, 0, 42_000),
    ),
    Call(
        "MeanShift, a million 3-D points, each a seed",
        MILLION,
        _cloud,
        _calling(lambda x: gs.MeanShift(bandwidth=2.5).fit(x).cluster_centers_),
        Counts(31, 390, 19, 8, 11_000),
        300,
        1e-6,
        30_000,
    ),
    Call(
        "estimate_bandwidth, a million 3-D points",
        MILLION,
        _cloud,
        _calling(lambda x: gs.estimate_bandwidth(x)),
        Counts(9, 120, 9, 2, 540_000),
        None,
        1e-12,
        30_000,
    ),
    Call(
        "mean_shift with defaults, a million 3-D points",
        MILLION,
        _cloud,
        _calling(lambda x: gs.mean_shift(x).centers),
        Counts(12, 270, 19, 5, 900_000),
        20,
        1e-3,
    ),
    Call(
        "mean_shift with defaults, 100,000 × 32",
        100_000,
        partial(embeddings, axes=32),
        _calling(lambda x: gs.mean_shift(x, metric="cosine").centers),
        Counts(13, 300, 18, 5, 900_000),
        30,
        1e-3,
    ),
    Call(
        "Clustering.predict, a million 3-D points",
        MILLION,
        _cloud,
        _method(lambda x: gs.mean_shift(x, 2.5), gs.Clustering.predict),
        Counts(0, 53, 3, 1, 31),
    ),
    Call(
        "mode_tree, 100,000 2-D points",
        100_000,
        partial(_points, 2),
        _calling(lambda x: gs.mode_tree(x, [1.0, 2.0, 4.0]).labels(0)),
        Counts(24, 1330, 83, 36, 1_050_000),
    ),
    Call(
        "mean_shift_steps, 10,000 3-D points",
        10_000,
        _cloud,
        _calling(lambda x: gs.mean_shift_steps(x, 0.5)),
        Counts(8, 86, 10, 1, 6900),
        None,
        1e-3,
    ),
    Call(
        "ridges, 10,000 2-D points",
        10_000,
        _ring,
        _calling(lambda x: gs.ridges(x, 0.1)),
        Counts(62, 570, 25, 25, 6000),
        None,
        1e-3,
    ),
    Call(
        "modal_regression, 100,000 points",
        100_000,
        _ring,
        _calling(lambda x: gs.modal_regression(x[:, 0], x[:, 1], [-0.5, 0.0, 0.5], 0.1)),
        Counts(7, 320, 12, 6, 190_000),
        None,
        1e-3,
    ),
    Call(
        "robust_scale, a million residuals",
        MILLION,
        partial(_points, 1),
        _calling(lambda x: gs.robust_scale(x[:, 0])),
        Counts(0, 120, 8, 3, 55_000),
        None,
        1e-4,
    ),
    Call(
        "Tracker.update, 1080p, 1 target", FULL_HD, _clip, _tracking(gs.Tracker, 1), Counts(1, 1), 0.15, 1e-3
    ),
    Call(
        "Tracker.update, 1080p, 1,000 targets",
        FULL_HD,
        _clip,
        _tracking(gs.Tracker, 1000),
        Counts(1, 2),
        1,
        1e-3,
    ),
    Call(
        "Tracker.update, 1080p, 1 lost target",
        FULL_HD,
        _clip,
        _tracking(gs.Tracker, 1, True),
        Counts(1, 1),
        None,
        1e-3,
    ),
    Call(
        "Tracker.update, 1080p, 100 detections",
        FULL_HD,
        _clip,
        _detecting(100),
        Counts(2, 3, 1, 3, 22_000),
        None,
        1e-3,
    ),
    Call(
        "KernelTracker.update, 1080p",
        FULL_HD,
        _clip,
        _tracking(gs.KernelTracker, 1),
        Counts(0, 170, 1, 0, 1),
        None,
        1e-3,
    ),
    Call(
        "CamShiftTracker.update, 1080p",
        FULL_HD,
        _clip,
        _tracking(gs.CamShiftTracker, 1),
        Counts(0, 360, 4, 0, 4),
        None,
        1e-3,
    ),
    Call(
        "back_project, 1080p RGB",
        FULL_HD,
        _photo,
        _calling(lambda x: gs.back_project(x, x[:200, :200])),
        Counts(2, 25, 1, 1, 58),
        None,
        1e-6,
    ),
    Call(
        "shift_boxes, 1080p, 1,000 boxes",
        FULL_HD,
        _grey,
        _calling(lambda x: gs.shift_boxes(x, _boxes(x, 1000))),
        Counts(1, 0, 0, 1, 36_000),
    ),
    Call(
        "cam_shift, 1080p float32",
        FULL_HD,
        lambda n: _grey(n).astype("f4"),
        _calling(lambda x: gs.cam_shift(x, _boxes(x, 1)).boxes),
        Counts(2, 0, 2, 4, 220),
    ),
]
