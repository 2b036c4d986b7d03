"""Kernel density estimates beside KDEpy, a blurred histogram, SciPy and what CuPy can do."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import bench.points
import gpushift as gs
from bench.timing import Case, Setting

BOUND = 8.0


def blobs(count: int, dimensions: int, dtype: type = np.float64) -> np.ndarray:
    """Five overlapping normal clusters, within the bounds since KDEpy needs that."""
    return bench.points.blobs(count, dimensions, reach=3).clip(0.01 - BOUND, BOUND - 0.01).astype(dtype)


def kdepy(
    points: np.ndarray, bandwidth: Any, length: int, kernel: str = "gaussian", weights: Any = None
) -> Any:
    from KDEpy import FFTKDE

    return FFTKDE(kernel=kernel, bw=bandwidth).fit(points, weights).evaluate((length,) * points.shape[1])


def blurred_histogram(points: np.ndarray, bandwidth: float, length: int) -> np.ndarray:
    import fast_histogram
    from scipy import ndimage

    ranges = [(-BOUND, BOUND)] * points.shape[1]
    if points.shape[1] == 2:
        counts = fast_histogram.histogram2d(*points.T, length, ranges)
    else:
        counts = fast_histogram.histogramdd(points, length, ranges)
    return ndimage.gaussian_filter(counts, bandwidth * length / (2 * BOUND), mode="constant")


def cupy_histogram(points: Any, bandwidth: float, length: int) -> Any:
    import cupy
    from cupyx import scatter_add
    from cupyx.scipy import ndimage

    points, shape = cupy.asarray(points), (length,) * points.shape[1]
    cells = ((points + BOUND) * (length / (2 * BOUND))).astype(cupy.int32)
    counts = cupy.zeros(shape, cupy.float32)
    scatter_add(counts, tuple(cells.T), 1)
    return ndimage.gaussian_filter(counts, bandwidth * length / (2 * BOUND), mode="constant")


def torch_binned(points: Any, bandwidth: float, length: int) -> Any:
    """Linear binning and a matrix product along each axis, in plain torch."""
    import torch

    step, dimensions = 2 * BOUND / (length - 1), points.shape[1]
    place = (points + BOUND) / step
    low = place.floor()
    shares, strides = (1 + low - place, place - low), length ** torch.arange(dimensions - 1, -1, -1)
    first, bins = (low.long() * strides).sum(1), points.new_zeros(length**dimensions)
    for corner in product((0, 1), repeat=dimensions):
        mass = math.prod(shares[side][:, axis] for axis, side in enumerate(corner))
        bins.index_add_(0, first + int(strides @ torch.tensor(corner)), mass)
    nodes, bins = torch.arange(length, dtype=points.dtype) * step, bins.reshape((length,) * dimensions)
    kernel = torch.exp(-0.5 * ((nodes[:, None] - nodes) / bandwidth) ** 2)
    for _ in range(dimensions):
        bins = torch.tensordot(bins, kernel, ([0], [0]))
    return bins


def title(count: int, dimensions: int, length: int) -> str:
    return f"kde, {count:,} {dimensions}-D points on {'x'.join([str(length)] * dimensions)}"


def cases(setting: Setting) -> Iterator[Case]:
    shrink = 100 if setting.quick else 1
    if setting.device == "cuda":
        yield from gpu_cases(setting, shrink)
    elif setting.library == "portable":
        yield from portable_cases(setting, shrink)
        return
    else:
        yield from cpu_cases(setting, shrink)

    million = 1_000_000 // shrink
    clouds = {f"{dimensions}-D points": blobs(million, dimensions) for dimensions in (1, 2, 3)}
    clouds["2-D points in narrow clusters"] = bench.points.blobs(million, 2, reach=20)
    clouds["lognormal values"] = np.random.default_rng(0).lognormal(size=(million, 1))
    for name, host in clouds.items():
        points = setting.array(host)
        chosen = gs.kde(points)
        given = {
            "shape": tuple(chosen.values.shape),
            "bounds": [(float(x[0]), float(x[-1])) for x in chosen.axes],
        }
        if chosen.transform:  # The grid then follows from the bandwidth and the transform.
            given = {"transform": chosen.transform}
        peers = {
            "gpushift, given the same bandwidth and grid": partial(gs.kde, points, chosen.bandwidth, **given)
        }
        yield Case(
            f"kde, automatic bandwidth and grid, a million {name}",
            partial(gs.kde, points),
            peers,
            1 / 3,
        )

    sets = setting.array(blobs(500_000 // shrink, 2).reshape(-1, 1000, 2))
    loop = {
        "gpushift, set by set": lambda: [gs.kde(one, "silverman", shape=64, method="fft") for one in sets]
    }
    yield Case("kde_batch, 500 sets of 1,000 2-D points", lambda: gs.kde_batch(sets, shape=64).mode(), loop)


def cpu_cases(setting: Setting, shrink: int) -> Iterator[Case]:
    from scipy import stats

    for count, dimensions, length, bandwidth, ratio in [
        (1_000_000, 1, 1024, 0.1, 3),
        (1_000_000, 2, 512, 0.15, 15),
        (1_000_000, 3, 64, 0.4, 15),
        (1_000_000, 3, 128, 0.25, 15),
        (2_000, 1, 300, 0.3, 3),
        (2_000, 2, 100, 0.5, 15),
        (40_000, 1, 700, 0.2, 3),
        (40_000, 2, 200, 0.3, 15),
        (10_000_000, 1, 5000, 0.02, 3),
        (5_000_000, 2, 1000, 0.07, 15),
    ]:
        host = blobs(max(count // shrink, 100), dimensions)
        ours = partial(gs.kde, setting.array(host), bandwidth, shape=length)  # Both sides find the bounds.
        yield Case(
            title(count, dimensions, length), ours, {"KDEpy": partial(kdepy, host, bandwidth, length)}, ratio
        )

    host = blobs(1_000_000 // shrink, 2)
    weights = np.random.default_rng(1).random(len(host))
    options = {"kernel": "epanechnikov", "shape": 256, "weights": setting.array(weights)}
    peers = {"KDEpy": partial(kdepy, host, 0.5 / 5**0.5, 256, "epa", weights)}
    yield Case(
        f"{title(10**6, 2, 256)}, Epanechnikov, weighted",
        partial(gs.kde, setting.array(host), 0.5, **options),
        peers,
        15,
    )

    line = blobs(len(host), 1)
    for name, width, masses in (("weighted", 0.1, weights), ("Silverman's rule", "silverman", None)):
        given = None if masses is None else setting.array(masses)
        yield Case(
            f"{title(10**6, 1, 1024)}, {name}",
            partial(gs.kde, setting.array(line), width, shape=1024, weights=given),
            {"KDEpy": partial(kdepy, line, width, 1024, weights=masses)},
            3,
        )

    for count, dimensions, length, bandwidth in [
        (1_300_000, 2, 500, 0.15),
        (1_000_000, 3, 64, 0.4),
        (1_000_000, 3, 128, 0.25),
    ]:
        host = blobs(count // shrink, dimensions)
        ours = partial(gs.kde, setting.array(host), bandwidth, shape=length, bounds=(-BOUND, BOUND))
        peers = {"fast-histogram and gaussian_filter": partial(blurred_histogram, host, bandwidth, length)}
        yield Case(f"{title(count, dimensions, length)}, given bounds", ours, peers, 1)

    yield from stand_in_cases(setting, shrink)

    host = blobs(max(3000 // shrink, 100), 6)
    points = setting.array(host)
    peers = {"SciPy": lambda: stats.gaussian_kde(host.T)(host.T)}
    yield Case("kde, exact, 3,000 6-D points at themselves", lambda: gs.kde(points, 0.5)(points), peers)


def stand_in_cases(setting: Setting, shrink: int) -> Iterator[Case]:
    """The originals' time is linear in the queries, and all of them would take minutes."""
    from scipy import stats
    from sklearn.neighbors import KernelDensity

    def with_scipy(kind: Any, points: Any, queries: Any) -> Any:
        return kind(points.T)(queries.T)

    def with_sklearn(kind: Any, points: Any, queries: Any) -> Any:
        return kind(bandwidth=0.2).fit(points).score_samples(queries)

    for dimensions, (name, run, ours, theirs) in product(
        (1, 2),
        [
            ("SciPy", with_scipy, gs.gaussian_kde, stats.gaussian_kde),
            ("scikit-learn", with_sklearn, gs.KernelDensity, KernelDensity),
        ],
    ):
        host = blobs(100_000 // shrink, dimensions)
        points = setting.array(host)
        yield Case(
            f"{ours.__name__}, 100,000 {dimensions}-D points at themselves",
            partial(run, ours, points, points),
            {f"{name}, at only one point in 500": partial(run, theirs, host, host[::500])},
            100 / 500,
        )


def portable_cases(setting: Setting, shrink: int) -> Iterator[Case]:
    for count, dimensions, length, bandwidth in [
        (1_000_000, 1, 1024, 0.1),
        (1_000_000, 2, 512, 0.15),
        (1_000_000, 3, 64, 0.4),
        (40_000, 2, 200, 0.3),
    ]:
        points = setting.array(blobs(count // shrink, dimensions))
        ours = partial(gs.kde, points, bandwidth, shape=length, bounds=(-BOUND, BOUND))
        peers = {"torch": partial(torch_binned, points, bandwidth, length)}
        yield Case(title(count, dimensions, length), ours, peers, 1)


def gpu_cases(setting: Setting, shrink: int) -> Iterator[Case]:
    for count, dimensions, length, bandwidth, target in [
        (10_000_000, 2, 1024, 0.07, 1.5),
        (10_000_000, 1, 4096, 0.02, None),
        (10_000_000, 3, 128, 0.25, None),
        (10_000, 2, 100, 0.5, None),
        (30_000_000, 2, 2000, 0.04, None),
    ]:
        points = setting.array(blobs(count // shrink, dimensions, np.float32))
        yield Case(
            title(count, dimensions, length),
            partial(gs.kde, points, bandwidth, shape=length, bounds=(-BOUND, BOUND)),
            {"CuPy histogram and gaussian_filter": partial(cupy_histogram, points, bandwidth, length)},
            target_ratio=2,
            target_ms=target,
            floor_bytes=4 * (count * dimensions + length**dimensions),
        )
