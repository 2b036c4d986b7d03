"""The mean-shift family beside plain array code: in NumPy, in CuPy on a GPU, in torch if portable."""

import math
import sys
from functools import partial

import numpy as np
from array_api_compat import is_torch_array

import gpushift as gs
from bench.points import blobs
from bench.timing import Case


def _share(count):
    """Where seeds climb separately, the peer takes one in this many."""
    return max(1, count // 250)


def _seeds(points):
    return points[:: _share(len(points))]


def cases(setting):
    portable = setting.library == "portable"
    counts = (10_000, 1_000_000) if setting.device == "cuda" else (10_000, 1_000, 300_000)
    counts = (3_000, 300_000) if portable else counts
    for count in (200,) if setting.quick else counts:
        for name, inputs, ours, plain, share in _jobs(count):
            theirs = [
                setting.array(part) if portable else gs.to_device(part, setting.device) for part in inputs
            ]
            peer, linear = "torch" if portable else "plain", name in ("robust_scale", "grid blurring")
            if portable and count > 10_000 and not linear:
                continue
            yield Case(
                f"{name}, {count:,} points",
                partial(ours, *map(setting.array, inputs)),
                {peer: partial(plain, *theirs)} if count <= 10_000 or linear else {},
                target_ratio=1 if portable else 10 if count == 10_000 else None,
                floor_bytes=sum(part.nbytes for part in inputs),
                peer_scale={peer: share},
            )
    yield _training(setting)


def _jobs(count):
    """Names, inputs, gpushift's call, the plain one, and how many times its work the whole is."""
    rng, points = np.random.default_rng(0), blobs(count, 2)
    x = rng.uniform(0, 2 * np.pi, count)
    ring = np.c_[np.cos(x), np.sin(x)] + rng.normal(0, 0.07, (count, 2))
    y = np.where(rng.random(count) < 0.7, np.sin(x), x - 8) + rng.normal(0, 0.2, count)
    residuals = np.where(rng.random(count) < 0.3, rng.normal(size=count), rng.uniform(-50, 50, count))
    bandwidths, at = np.geomspace(0.3, 8, 20), np.linspace(0, 6, 200)
    shift, share = partial(partial, gs.mean_shift), _share(count)

    yield "adaptive", [points], shift(bandwidth=2.0, adaptive=True), _adaptive, share
    yield "memberships", [points], lambda p: gs.mean_shift(p, 2.0).memberships(p), _memberships, 1
    yield (
        "mode_tree",
        [points],
        partial(gs.mode_tree, bandwidths=bandwidths),
        lambda p: _gaussian_climb(_seeds(p), p, 0.3),
        share,
    )
    yield "haversine", [points / 10], shift(bandwidth=0.2, metric="haversine"), _haversine, share
    yield "poincare", [points / 25], shift(bandwidth=0.2, metric="poincare"), _poincare, share
    yield "modal_regression", [x, y, at], partial(gs.modal_regression, bandwidth=0.2), _regression, 10
    yield "robust_scale", [residuals], gs.robust_scale, _two_step_scale, 1
    yield "blurring", [points], shift(bandwidth=2.0, blurring=True), _blurring, 1
    yield "grid blurring", [points], shift(bandwidth=2.0, blurring="grid"), _grid_blurring, 1
    if count <= 10_000:
        yield "ridges", [ring], partial(gs.ridges, bandwidth=0.1), _ridges, share
        steps = partial(_gaussian_climb, bandwidth=0.5, steps=5)
        yield (
            "mean_shift_steps",
            [points],
            partial(gs.mean_shift_steps, bandwidth=0.5),
            lambda p: steps(_seeds(p), p),
            share,
        )


def _library(array):
    """NumPy's functions serve CuPy arrays too."""
    return sys.modules["torch"] if is_torch_array(array) else np


def _numbers(flags, like):
    return flags.to(like.dtype) if is_torch_array(like) else flags.astype(like.dtype)


def _squared(queries, points):
    return (queries**2).sum(1)[:, None] + (points**2).sum(1) - 2 * queries @ points.T


def _means(pulls, values):
    return pulls @ values / pulls.sum(1, keepdims=True)


def _iterate(step, seeds, bandwidth, steps=300):
    for _ in range(steps):
        moved = step(seeds)
        seeds = moved[((moved - seeds) ** 2).sum(1) > (1e-3 * bandwidth) ** 2]
        if not len(seeds):
            break


def _gaussian_climb(seeds, points, bandwidth, steps=300):
    xp = _library(points)
    _iterate(
        lambda at: _means(xp.exp(_squared(at, points) * (-0.5 / bandwidth**2)), points),
        seeds,
        bandwidth,
        steps,
    )


def _adaptive(points):
    xp = _library(points)
    seeds, rank = _seeds(points), int(len(points) ** 0.5)
    # Its share of the search for neighbours, whose answers the other points borrow.
    squared = _squared(seeds, points)
    radii = np.partition(squared, rank, axis=1)[:, rank] if xp is np else squared.kthvalue(rank + 1).values
    limits = (4 * radii / xp.exp(xp.log(radii).mean()))[_squared(points, seeds).argmin(1)]
    _iterate(lambda at: _means((_squared(at, points) <= limits) / limits**2, points), seeds, 2.0)


def _memberships(points):
    xp = _library(points)
    steps = xp.exp(_squared(points, points) * -0.72)
    steps /= -(steps.sum(1, keepdims=True) + steps[:, :5].sum(1, keepdims=True))
    absorbed = -steps[:, :5]  # Five of the points stand for the modes, which it does not look for.
    steps.ravel()[:: len(points) + 1] += 1
    return xp.linalg.solve(steps, absorbed)


def _haversine(points):
    xp = _library(points)
    latitude, longitude = points.T
    units = xp.stack(
        [xp.cos(latitude) * xp.cos(longitude), xp.cos(latitude) * xp.sin(longitude), xp.sin(latitude)], 1
    )

    def step(at):
        sums = _numbers(at @ units.T >= math.cos(0.2), at) @ units
        return sums / xp.linalg.norm(sums, axis=1, keepdims=True)

    _iterate(step, _seeds(units), 0.2)


def _poincare(points):
    xp = _library(points)
    squared = (points**2).sum(1, keepdims=True)
    lifted, mirrored = (xp.hstack([sign * 2 * points, 1 + squared]) / (1 - squared) for sign in (1, -1))

    def step(at):
        sums = _numbers(at @ mirrored.T <= math.cosh(0.2), at) @ lifted
        return sums / xp.sqrt(sums[:, 2:] ** 2 - (sums[:, :2] ** 2).sum(1, keepdims=True))

    _iterate(step, _seeds(lifted), 0.2)


def _ridges(points):
    xp = _library(points)
    products = (points[:, :, None] * points[:, None]).reshape(-1, 4)

    def step(at):
        moments = _means(xp.exp(_squared(at, points) * -50), xp.hstack([points, products]))
        means = moments[:, :2]
        across = xp.linalg.eigh(moments[:, 2:].reshape(-1, 2, 2) - means[:, :, None] * means[:, None])[1][
            :, :, 0
        ]
        return at + across * (across * (means - at)).sum(1, keepdims=True)

    _iterate(step, _seeds(points), 0.1)


def _regression(x, y, at):
    xp = _library(x)
    starts = y[y.argsort()][:: max(1, len(y) // 20), None]
    for place in at[::10]:
        near = xp.exp(-12.5 * (x - place) ** 2)
        used = near > 1e-8
        ys, near = y[used], near[used]
        _iterate(
            lambda v, ys=ys, near=near: _means(near * xp.exp(-12.5 * (v - ys) ** 2) + 1e-300, ys[:, None]),
            starts,
            0.02,
        )


def _two_step_scale(residuals):
    xp = _library(residuals)
    sizes = abs(residuals)
    width, place = (104 / len(sizes)) ** 0.2 * float(xp.quantile(sizes, 0.2)) / 0.253, 0.0
    for direction in (1, -1):
        for _ in range(100):
            shift = float(sizes[abs(sizes - place) <= width].mean()) - place
            place += direction * shift
            if abs(shift) < 1e-3 * width:
                break
        place += width * (direction > 0)
    return 1.4826 * xp.median(sizes[sizes <= place])


def _blurring(points):
    xp = _library(points)
    for _ in range(50):
        moved = xp.vstack(
            [
                _means(_numbers(_squared(points[row : row + 100], points) <= 4, points), points)
                for row in range(0, len(points), 100)
            ]
        )
        if abs(moved - points).max() < 2e-3:
            break
        points = moved


def _grid_blurring(points):
    """MeanShift++ on a dense grid."""
    xp = _library(points)
    for _ in range(50):
        cells = xp.round((points - xp.amin(points, 0)) / (4 / 3)) + 1
        cells = cells.astype(int) if xp is np else cells.long()
        width = int(cells[:, 1].max()) + 2
        flat, size = cells[:, 0] * width + cells[:, 1], (int(cells[:, 0].max()) + 2) * width
        sums = xp.stack([xp.bincount(flat, column, size) for column in (*points.T, 1 + 0 * points[:, 0])], 1)
        around = sum(xp.roll(sums, row * width + column, 0) for row in (-1, 0, 1) for column in (-1, 0, 1))[
            flat
        ]
        moved = around[:, :2] / around[:, 2:]
        if abs(moved - points).max() < 2e-3:
            break
        points = moved
    return xp.unique(flat, return_inverse=True)


def _training(setting):
    import torch

    shape = (2, 64 if setting.quick else 4096, 16)
    vectors = (
        torch.randn(shape, generator=torch.Generator().manual_seed(0))
        .to(setting.torch_device)
        .requires_grad_()
    )

    def plain():
        moved = points = torch.nn.functional.normalize(vectors, dim=-1)
        for _ in range(5):
            moved = torch.nn.functional.normalize(torch.softmax(moved @ points.mT * 4, -1) @ points, dim=-1)
        return moved

    ours = partial(gs.mean_shift_steps, vectors, 0.5, metric="cosine")
    return Case(
        "mean_shift_steps with its gradient, 2 × 4,096 × 16",
        lambda: ours().sum().backward(),
        {"torch": lambda: plain().sum().backward()},
        target_ratio=2,
    )
