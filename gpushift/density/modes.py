"""The modes of a density: its local maxima, and the test of each against its saddle."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gpushift.backend.arrays import detach, move_like, to_host
from gpushift.core.saddle_test import critical_score, is_significant
from gpushift.core.source import add_all
from gpushift.density import ascent
from gpushift.density.ascent import DIFFERENCE_STEP, MAX_SEEDS, LogDensity
from gpushift.density.binned import list_outliers
from gpushift.density.grid import MAX_GRID_AXES, MIN_RESOLUTION
from gpushift.density.grid_density import GridDensity, LogJacobian
from gpushift.density.saddles import (
    MIN_HEIGHT,
    RIPPLE,
    Peaks,
    find_grid_peaks,
    find_grid_saddles,
    find_path_saddles,
)
from gpushift.density.variance import Variance

_BINNING_RIPPLE = 1e-3  # Evenly spaced points beat against the lattice.
_SEED_HEIGHT_FRACTION = 1 / 4  # A node may be this much lower than the mode beside it.
_MIN_ASCENT_RESOLUTION = 0.25
_ROOT_ERROR = 0.5  # The standard error of the root of a count.
_ANSCOMBE_ROOT = (3 / 8) ** 0.5  # √(count + 3/8) keeps that error among few points (Anscombe 1948).
_RANK_ERRORS = 2.0  # Peaks rank by their height less this many standard errors.
_MIN_GROUP_SIZE = 4  # Fewer points pass no test, even against a saddle of 0.
_MAX_OUTLIER_SEEDS = 4096


@dataclass(frozen=True)
class ModeSearch:
    """For the estimate times a Jacobian. Points are on the host, in the estimate's coordinates."""

    estimate: GridDensity
    log_jacobian: LogJacobian | None = None

    def find_all(self, min_height: float) -> np.ndarray:
        """The local maxima down to this fraction of the highest, highest first."""
        peaks = self._list_peaks(max(min_height, MIN_HEIGHT))
        return self._finish(peaks.places)

    def find_significant(self, significance: float) -> np.ndarray:
        """The highest mode, and those that stand above their saddles by more than chance."""
        estimate, mixture = self.estimate, self.estimate.mixture
        if mixture.dimensions > MAX_GRID_AXES or estimate.resolution < MIN_RESOLUTION:
            peaks = self._list_peaks(MIN_HEIGHT)
            return self._finish(peaks.places[self._test(peaks, len(peaks.places), significance)])
        margin = _RANK_ERRORS * _ROOT_ERROR * np.exp(self._variance.log_point_height / 2)
        values = to_host(estimate.values)  # synchronize
        peaks = find_grid_saddles(values, estimate.grid, mixture, self._grid_log_jacobian, margin)
        n_candidates = 2 * len(peaks.places)  # A saddle is picked as an extreme, just as a peak is.
        kept = peaks.places[self._test(peaks, n_candidates, significance)]
        modes = self._keep_inside(ascent.ascend_by_newton(kept, self._logpdf, mixture))
        modes = np.r_[modes, self._find_far_groups(modes, n_candidates, significance)]
        return modes[np.argsort(-self._logpdf_anywhere(modes), kind="stable")]

    @cached_property
    def _variance(self) -> Variance:
        return Variance.of(self.estimate.mixture)

    @cached_property
    def _grid_log_jacobian(self) -> np.ndarray | float:
        return self.log_jacobian(list(np.ix_(*self.estimate.grid.axes))) if self.log_jacobian else 0.0

    def _log_jacobian_at(self, points: np.ndarray) -> np.ndarray | float:
        is_used = self.log_jacobian and self.estimate.mixture.dimensions <= MAX_GRID_AXES  # See `_finish`.
        return self.log_jacobian(list(points.T)) if self.log_jacobian and is_used else 0.0

    def _evaluate(self, function: Callable[..., np.ndarray], points: np.ndarray) -> np.ndarray:
        if not len(points):
            return np.empty(0)
        found = function(move_like(points, self.estimate.mixture.data.like))
        return to_host(detach(found)).astype(np.float64)  # synchronize

    def _logpdf_anywhere(self, points: np.ndarray) -> np.ndarray:
        return self._evaluate(self.estimate.logpdf, points) + self._log_jacobian_at(points)

    def _logpdf(self, points: np.ndarray) -> np.ndarray:
        estimate = self.estimate
        if not estimate.interpolates:
            return self._logpdf_anywhere(points)
        # Exact sums would read all the data at every step, and the grid is enough to find a maximum.
        on_grid = ((points >= estimate.grid.low) & (points <= estimate.grid.high)).all(axis=1)
        logs = self._evaluate(lambda queries: estimate.interpolate(queries)[0], points)
        return np.where(on_grid, logs + self._log_jacobian_at(points), -np.inf)

    def _test(self, peaks: Peaks, n_candidates: int, significance: float) -> np.ndarray:
        """Which peaks pass. The first always does."""
        if len(peaks.places) < 2:
            return np.ones(len(peaks.places), bool)
        variance, places = self._variance, peaks.places
        log_variances = self._evaluate(variance.mixture.logpdf, places) + variance.log_scale
        log_variances += np.log(variance.mirror_gain(list(places.T)))
        # The estimate over its standard error is the root of the number of points under the kernel.
        with np.errstate(invalid="ignore", over="ignore"):
            roots = np.exp(peaks.heights - self._log_jacobian_at(places) - log_variances / 2)
            roots = np.where(np.isfinite(roots), roots, 0)
            at_saddles = roots * np.exp((peaks.saddles - peaks.heights) / 2)
        roots, at_saddles = (np.hypot(each, _ANSCOMBE_ROOT) for each in (roots, at_saddles))
        errors = _ROOT_ERROR, _ROOT_ERROR * peaks.noise_ratios
        return is_significant(roots, at_saddles, *errors, n_candidates, significance) | (
            np.arange(len(roots)) == 0
        )

    def _list_peaks(self, min_height: float) -> Peaks:
        """By an ascent from every seed."""
        estimate, mixture, grid = self.estimate, self.estimate.mixture, self.estimate.grid
        if mixture.dimensions > MAX_GRID_AXES:
            return self._join_by_paths(ascent.ascend_by_mean_shift(mixture), self._logpdf, min_height)
        values = to_host(estimate.values) * np.exp(self._grid_log_jacobian)  # synchronize
        if estimate.resolution < _MIN_ASCENT_RESOLUTION and mixture.data.count > MAX_SEEDS:
            seeds = find_grid_peaks(values, grid, mixture, min_height)  # Each cell holds many modes.
            return Peaks(seeds, self._logpdf_anywhere(seeds), np.full(len(seeds), -np.inf))
        seeds = find_grid_peaks(values, grid, mixture, min_height * _SEED_HEIGHT_FRACTION)
        # A maximum may lie between nodes: on a coarse grid, on a shoulder, or among a kernel's kinks.
        if mixture.data.count <= MAX_SEEDS:
            seeds = np.r_[seeds, np.unique(mixture.data.subsample.rows, axis=0)]
        return self._join_by_paths(
            ascent.ascend_by_newton(seeds, self._logpdf, mixture), self._logpdf, min_height
        )

    def _join_by_paths(self, places: np.ndarray, logpdf: LogDensity, min_height: float) -> Peaks:
        """The distinct peaks among the ends of ascents, highest first."""
        if not len(places):
            return Peaks(places, np.empty(0), np.empty(0))
        heights = logpdf(places)
        order = np.argsort(-heights, kind="stable")
        order = order[heights[order] >= heights.max() + np.log(min_height)]
        places, heights = places[order], heights[order]
        saddles = find_path_saddles(places, logpdf, self.estimate.mixture)
        kept = saddles < heights - (_BINNING_RIPPLE if self.estimate.interpolates else RIPPLE)
        return Peaks(places[kept], heights[kept], saddles[kept])

    def _find_far_groups(self, modes: np.ndarray, n_candidates: int, significance: float) -> np.ndarray:
        """The modes among the points that an automatic grid left out."""
        estimate, mixture, none = self.estimate, self.estimate.mixture, modes[:0]
        if mixture.domain.is_bounded or estimate.mass_outside * mixture.data.effective_size < _MIN_GROUP_SIZE:
            return none
        parts = mixture.data.source.fold(
            partial(list_outliers, lattice=estimate.lattice), add_all, small=True
        )
        rows = np.concatenate([to_host(detach(part))[:, :-1] for part in parts]).astype(
            np.float64
        )  # synchronize
        rows = self._keep_in_bounds(rows[:: len(rows) // _MAX_OUTLIER_SEEDS + 1])
        n_candidates += len(rows)
        needed = 2 * np.log(_ROOT_ERROR * critical_score(n_candidates, significance))
        logs = self._evaluate(mixture.logpdf, rows)
        seeds = rows[logs > self._variance.log_point_height + needed]
        ends = ascent.ascend_by_newton(seeds[:: len(seeds) // MAX_SEEDS + 1], self._logpdf_anywhere, mixture)
        peaks = self._join_by_paths(np.r_[modes, ends], self._logpdf_anywhere, MIN_HEIGHT)
        found = self._keep_in_bounds(peaks.places[self._test(peaks, n_candidates, significance)])
        return found[((found < estimate.grid.low) | (found > estimate.grid.high)).any(axis=1)]

    def _finish(self, modes: np.ndarray) -> np.ndarray:
        mixture, log_jacobian = self.estimate.mixture, self.log_jacobian
        if mixture.dimensions <= MAX_GRID_AXES:
            return self._keep_inside(modes)
        if log_jacobian and len(modes):  # Mean shift knows no Jacobian, so its modes are moved afterwards.

            def logpdf(points: np.ndarray) -> np.ndarray:
                return self._logpdf(points) + log_jacobian(list(points.T))

            modes = self._join_by_paths(
                ascent.ascend_by_gradient(modes, logpdf, mixture), logpdf, MIN_HEIGHT
            ).places
        return self._keep_in_bounds(modes)

    def _keep_in_bounds(self, points: np.ndarray) -> np.ndarray:
        domain = self.estimate.mixture.domain
        return points[((points >= domain.low) & (points <= domain.high)).all(axis=1)]

    def _keep_inside(self, modes: np.ndarray) -> np.ndarray:
        """An ascent that ends at or beyond an end of the grid that is no boundary has found no mode."""
        estimate, grid, support = self.estimate, self.estimate.grid, self.estimate.mixture.domain.support
        inset = DIFFERENCE_STEP * estimate.mixture.widths * estimate.interpolates - 1e-9 * (
            grid.high - grid.low
        )
        above = (modes >= grid.low + inset) | (grid.low - grid.step / 2 < support.low)
        below = (modes <= grid.high - inset) | (grid.high + grid.step / 2 > support.high)
        return modes[(above & below).all(axis=1)]
