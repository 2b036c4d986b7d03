"""Mean shift in array code: window sums by tiles, and the iteration over any source of sums."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpushift.backend.arrays import arange, cast, moved_like, namespace, to_host, zeros
from gpushift.backend.chunks import spans
from gpushift.backend.libraries import Array, library
from gpushift.ops.cloud.portable import (
    Cloud,
    distance_tiles,
    middle,
    spread_rows,
    squared_norms,
    tile_shape,
)

SHAPES = ("uniform", "epanechnikov", "gaussian")  # Of the weight g, in the order of Shape in shift.cu.
_FEW_POINTS = 1_024


class Kernel(Protocol):
    """The part of a row of the kernel table that mean shift reads."""

    @property
    def shadow_of(self) -> str | None: ...
    @property
    def reach(self) -> float: ...
    def shift_weight(self, squared: Array) -> Array: ...


class Rule(NamedTuple):
    kernel: Kernel
    bandwidth: float
    tolerance: float = 1e-3  # A seed stops after a step of at most this many bandwidths.
    max_steps: int = 300
    fixed: int = 0  # How many leading axes stay still.
    ridge: int = 0  # The dimension of the ridge to stop on. The payload must be `second_powers`.

    @property
    def limit(self) -> float:
        """The window's squared radius."""
        radius = float(self.kernel.reach * self.bandwidth)
        return radius * radius

    @property
    def group_limit(self) -> float:
        """The squared distance within which the kernels let seeds walk a tree together."""
        # A wide group costs a flat window its shortcuts, where a smooth one has none to lose.
        return self.limit / (16 if self.kernel.shadow_of == "uniform" else 9)

    @property
    def least_step(self) -> float:
        """The squared length of a step that stops a seed."""
        return float(self.tolerance * self.bandwidth) ** 2


class Climbed(NamedTuple):
    positions: Array
    mass: Array  # The weight in each seed's last window. A seed whose window is empty stays put.
    steps: Array  # How many windows each seed summed.
    settled: Array

    def rows(self, index: Array) -> "Climbed":
        return Climbed(*(namespace(index).take(part, index, axis=0) for part in self))

    @classmethod
    def joined(cls, parts: Sequence["Climbed"]) -> "Climbed":
        return cls._make(namespace(fields[0]).concat(list(fields)) for fields in zip(*parts, strict=True))


def window_sums(queries: Array, cloud: Cloud, rule: Rule) -> Array:
    """Σ g·w·[coordinates, payload, 1] over the points around each query. Sums of parts of a cloud add up."""
    few_axes = cloud.products is None and cloud.sharpness is None and cloud.curvature >= 0
    if (
        few_axes
        and queries.shape[0] >= 2 * tile_shape(queries, cloud)[0]
        and cloud.points.shape[0] > _FEW_POINTS
    ):
        return _sums_by_slabs(queries, cloud, rule)
    return _sums_by_tiles(queries, cloud, rule)


def _sums_by_slabs(queries: Array, cloud: Cloud, rule: Rule) -> Array:
    """Sort along the widest axis, so that a run of queries needs only the slab of points in its reach."""
    xp, few = namespace(queries), spread_rows(queries, 255)
    axis = int(xp.argmax(middle(xp.abs(few - middle(few)))))  # synchronize
    by_axis, order = (xp.argsort(part[:, axis], stable=False) for part in (cloud.points, queries))
    columns = [part if part is None else xp.take(part, by_axis, axis=0) for part in cloud[:4]]
    queries, places = (
        xp.take(queries, order, axis=0),
        to_host(xp.take(cloud.points[:, axis], by_axis)),
    )  # synchronize
    centres, reach, parts = to_host(queries[:, axis]), rule.limit**0.5 * 1.001, []
    for run in spans(queries.shape[0], tile_shape(queries, cloud)[0]):
        start = min(int(np.searchsorted(places, centres[run.start] - reach)), len(places) - 1)
        stop = max(int(np.searchsorted(places, centres[run.stop - 1] + reach, "right")), start + 1)
        slab = Cloud._make(
            [*(part if part is None else part[start:stop, ...] for part in columns), *cloud[4:]]
        )
        parts.append(_sums_by_tiles(queries[run, :], slab, rule))
    return xp.take(xp.concat(parts), xp.argsort(order), axis=0)


def _sums_by_tiles(queries: Array, cloud: Cloud, rule: Rule) -> Array:
    xp, carried = namespace(queries), cloud.carried
    if cloud.products is not None:
        origin = xp.concat([cloud.products.centre, xp.zeros_like(carried[0, queries.shape[1] :])])
        carried = cast(carried - origin, cloud.products.keys.dtype)
    carried = xp.concat([carried, xp.ones_like(carried[:, :1])], axis=1)
    if cloud.weights is not None:
        carried *= cast(cloud.weights, carried.dtype)[:, None]
    rows, columns = tile_shape(queries, cloud)
    parts = []
    for part in spans(queries.shape[0], rows):
        total = zeros((part.stop - part.start, carried.shape[1]), queries.dtype, queries)
        for span, squared in distance_tiles(queries[part, :], cloud, columns):
            if cloud.sharpness is not None:
                squared *= cast(cloud.sharpness[span], squared.dtype)
            total += cast(_weights(squared, rule) @ carried[span, :], total.dtype)
        parts.append(total)
    sums = xp.concat(parts)
    if cloud.products is not None:
        sums = xp.concat([sums[:, :-1] + sums[:, -1:] * origin, sums[:, -1:]], axis=1)
    return sums


def _weights(squared: Array, rule: Rule) -> Array:
    limit = min(rule.limit, float(namespace(squared).finfo(squared.dtype).max))
    inside = cast(squared <= limit, squared.dtype)
    if rule.kernel.shadow_of != "uniform":
        # The cap keeps exp away from denormal results, which are slow.
        squared = namespace(squared).clip(squared, None, limit)
        squared *= rule.bandwidth**-2
        inside *= rule.kernel.shift_weight(squared)
    return inside


def climb(seeds: Array, cloud: Cloud, rule: Rule) -> Climbed:
    """Move each seed to its window's mean until it stops."""
    from gpushift.ops.shift import window_sums  # The device's twin, where only the step lacks one.

    return iterate(seeds, lambda positions: window_sums(positions, cloud, rule), cloud.curvature, rule)


def iterate(seeds: Array, sums_at: Callable[[Array], Array], curvature: int, rule: Rule) -> Climbed:
    """`climb` over points that `sums_at` knows, such as chunks that do not fit in memory together."""
    xp, positions, moving = namespace(seeds), seeds, arange(seeds.shape[0], seeds)
    places, finished = [], []
    for step in range(1, rule.max_steps + 1):
        sums = sums_at(positions)
        moved = _step(positions, sums, curvature, rule)
        settled = squared_norms(moved - positions, curvature) <= rule.least_step
        stops = settled if step < rule.max_steps else xp.ones_like(settled)
        done, going = xp.nonzero(stops)[0], xp.nonzero(~stops)[0]  # synchronize
        places.append(xp.take(moving, done))
        finished.append(Climbed(moved, sums[:, -1], xp.full_like(moving, step), settled).rows(done))
        if not going.shape[0]:
            break
        positions, moving = xp.take(moved, going, axis=0), xp.take(moving, going)
    return Climbed.joined(finished).rows(xp.argsort(xp.concat(places)))


def _step(positions: Array, sums: Array, curvature: int, rule: Rule) -> Array:
    xp, axes, mass = namespace(positions), positions.shape[1], sums[:, -1:]
    means = sums[:, :-1] / xp.where(mass > 0, mass, xp.ones_like(mass))
    target = means[:, :axes]
    if rule.ridge:
        target = positions + _across_ridge(target - positions, target, means[:, axes:], rule.ridge)
    if rule.fixed:
        target = xp.concat([positions[:, : rule.fixed], target[:, rule.fixed :]], axis=1)
    return onto_surface(xp.where(mass > 0, target, positions), curvature, positions)


def onto_surface(means: Array, curvature: int, otherwise: Array) -> Array:
    """The points of the sphere or hyperboloid with the least mean squared chord, given plain means."""
    if not curvature:
        return means
    xp, squared = namespace(means), curvature * squared_norms(means, curvature)[..., None]
    usable = squared > 0  # Directions can cancel.
    return xp.where(usable, means / xp.sqrt(xp.where(usable, squared, xp.ones_like(squared))), otherwise)


def second_powers(points: Array) -> Array:
    """The products xᵢxⱼ with i ≤ j of each point's coordinates."""
    xp = namespace(points)
    first, second = (moved_like(axes, points) for axes in np.triu_indices(points.shape[1]))
    return xp.take(points, first, axis=1) * xp.take(points, second, axis=1)


def _across_ridge(shifts: Array, means: Array, second_moments: Array, ridge: int) -> Array:
    """The part of each shift along the window's narrowest axes, where the log density bends most."""
    xp, axes = namespace(shifts), shifts.shape[1]
    places = np.zeros((axes, axes), np.int64)
    places[np.triu_indices(axes)] = np.arange(second_moments.shape[1])
    places = moved_like(np.maximum(places, places.T).ravel(), shifts)
    covariances = xp.reshape(xp.take(second_moments - second_powers(means), places, axis=1), (-1, axes, axes))
    if library(shifts).hardware(shifts) == "other":  # Apple's GPUs have no eigensolver.
        vectors = moved_like(np.linalg.eigh(to_host(covariances))[1], shifts)  # synchronize
    else:
        vectors = xp.linalg.eigh(covariances)[1]
    narrowest = vectors[:, :, : axes - ridge]
    return xp.sum(narrowest * xp.sum(narrowest * shifts[:, :, None], axis=1, keepdims=True), axis=2)
