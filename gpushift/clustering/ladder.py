"""A sample clustered at ever wider flat windows, each seeded by the modes of the last."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import totals, weights_or_ones
from gpushift.clustering.modes import FLAT, survivors
from gpushift.ops.mean_shift import ShiftParams, shift_to_convergence
from gpushift.ops.spatial_index import SpatialIndex, squared_norms

RUNG = 2**0.25
_MAX_RUNGS = 400
_MAX_STRAGGLERS = 200
_CRUMB = 10  # Points. A cluster of fewer has no certain peak.
_MAX_AXES_TO_SKIP = 4


class Rung(NamedTuple):
    radius: float
    modes: np.ndarray  # Of the clusters that are not small beside the others.
    shares: np.ndarray  # Theirs of the weight.
    stragglers: np.ndarray  # The modes of some of the rest.
    members: float  # How many points the cluster of a typical point has.
    loose: float  # The share in clusters of one or two points.
    spread: float  # The typical distance from a point to its mode, in the widest of them.

    @property
    def clusters(self) -> int:
        return len(self.modes)

    @property
    def covered(self) -> float:
        return self.shares.sum()


class _Clusters(NamedTuple):
    """Running totals on the host, so that a rung costs as much as it has seeds, not points."""

    modes: np.ndarray
    members: np.ndarray
    shares: np.ndarray
    # Each point pulls by its share times its inv_sq_factor. Their total, mean and Σ pull·|point − mean|².
    pulls: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    @classmethod
    def of_points(cls, cloud: SpatialIndex, weights: Array | None) -> "_Clusters":
        points, each = (
            to_host(part).astype(float) for part in (cloud.points, weights_or_ones(weights, cloud.points))
        )
        shares = np.maximum(each / each.sum(), 1e-200)
        pulls = shares if cloud.inv_sq_factor is None else shares * to_host(cloud.inv_sq_factor)
        return cls(points, np.ones(len(points)), shares, pulls, points, np.zeros(len(points)))

    def joined(self, modes: np.ndarray, owners: np.ndarray, curvature: int) -> "_Clusters":
        added = partial(np.bincount, owners, minlength=len(modes))
        pulls = added(self.pulls)
        means = totals(owners, len(modes), self.means * (self.pulls / pulls[owners])[:, None])
        apart = squared_norms(self.means - means.take(owners, axis=0), curvature)
        scatters = added(self.scatters + self.pulls * apart)
        return _Clusters(modes, added(self.members), added(self.shares), pulls, means, scatters)

    def rung(self, radius: float, curvature: int) -> Rung:
        loose, large = loose_and_large(self.members, self.shares)
        squares = self.scatters + self.pulls * squared_norms(self.means - self.modes, curvature)
        shares, variances = self.shares[large], np.sort((squares / self.shares)[large])
        spread = math.sqrt(max(variances[math.ceil(0.9 * (len(shares) - 1))], 0)) if len(shares) else 0.0
        kept, rest = (self.modes.compress(which, axis=0) for which in (large, ~large))
        stragglers, typical = rest[:_MAX_STRAGGLERS].copy(), self.shares @ self.members
        return Rung(radius, kept, shares, stragglers, typical, self.shares @ loose, spread)


def climb_ladder(cloud: SpatialIndex, weights: Array | None, radius: float) -> Iterator[Rung]:
    """The rungs from this radius up, until one cluster remains. `weights` are the points' own."""
    seeds, clusters = cloud.points, _Clusters.of_points(cloud, weights)  # synchronize
    for _ in range(_MAX_RUNGS):
        rule = ShiftParams(FLAT, radius, tolerance=0.01)
        ends = shift_to_convergence(seeds, cloud, rule)
        seeds, owners = survivors(ends.positions, ends.mass, cloud, radius)
        clusters = clusters.joined(to_host(seeds), to_host(owners), cloud.curvature)  # synchronize
        yield (rung := clusters.rung(radius, cloud.curvature))
        if rung.clusters == 1 and rung.covered > 0.9 and radius > 2 * rung.spread:
            return
        # In few dimensions, it is a long way from crumbs to clusters.
        crumbs = rung.members < _CRUMB and rung.covered < 0.8 and seeds.shape[1] <= _MAX_AXES_TO_SKIP
        radius *= RUNG**2 if crumbs else RUNG


def loose_and_large(members: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which clusters are only a point or two, and which are not small beside that of a typical point."""
    loose = members < min(3, max(2, members.sum() // 5))
    return loose, ~loose & (shares >= 0.03 * (shares @ shares))
