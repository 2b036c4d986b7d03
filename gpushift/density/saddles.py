"""The peaks of a density, and the saddle between each and a higher one: on a grid, or along lines."""

from typing import NamedTuple

import numpy as np

from gpushift.density.ascent import LogDensity
from gpushift.density.grid import Grid
from gpushift.density.mixture import Mixture
from gpushift.ops.persistence import build_merge_tree
from gpushift.ops.watershed import find_basins

RIPPLE = 1e-6  # Relative differences below this come from cutting the kernel's tails or from rounding.
MIN_HEIGHT = 1e-7  # Of the highest mode. Lower ones lie where kernels are cut off.
_SAME_PEAK = 0.25  # In widths of the kernel.
_HIGHER_PEAKS = 5  # The nearest, to which paths are tried.
_PATH_STOPS = np.linspace(0.05, 0.95, 15)


class Peaks(NamedTuple):
    places: np.ndarray  # (k, d)
    heights: np.ndarray  # Log densities, as are the saddles.
    saddles: np.ndarray  # −inf for a peak that no slope joins to another.
    noise_ratios: np.ndarray | float = 1.0  # The standard error of √density at the saddle over the peak's.


def find_grid_saddles(
    values: np.ndarray, grid: Grid, mixture: Mixture, log_jacobian: np.ndarray | float, margin: float
) -> Peaks:
    """The merge tree of values × Jacobian, with the highest-ranking peak first.

    Peaks rank by √values less `margin`, times √Jacobian: a lower confidence bound. So a few points that a
    large Jacobian lifts do not stand for a hill that many points make.
    """
    is_periodic = _find_periodic_axes(grid, mixture)
    distinct = tuple(slice(-1 if wraps else None) for wraps in is_periodic)
    slopes = np.broadcast_to(log_jacobian, values.shape)[distinct]
    values, top = values[distinct], np.max(log_jacobian)
    scaled = np.where(values > values.max() * MIN_HEIGHT, values * np.exp(slopes - top), 0)
    basins, flat = find_basins(scaled, is_periodic, 0), scaled.ravel()
    nodes = np.unravel_index(basins.peaks, values.shape)
    roots = np.sqrt(values[nodes])
    ranks = np.where(roots > margin, (roots - margin) * np.exp((slopes[nodes] - top) / 2), roots - margin)
    levels = np.log(flat[basins.saddles]) + top
    tree = build_merge_tree(ranks, basins.edges, levels)
    ratios, is_joined = np.ones(len(ranks)), np.isfinite(tree.saddles)
    if np.ndim(log_jacobian) and is_joined.any():
        order = np.argsort(levels)
        passes = basins.saddles[order[levels[order].searchsorted(tree.saddles[is_joined])]]
        ratios[is_joined] = np.exp(
            (slopes[np.unravel_index(passes, values.shape)] - slopes[nodes][is_joined]) / 2
        )
    order = np.argsort(-ranks, kind="stable")
    places, heights = grid.low + np.stack(nodes, axis=1) * grid.step, np.log(flat[basins.peaks]) + top
    return Peaks(places[order], heights[order], tree.saddles[order], ratios[order])


def _find_periodic_axes(grid: Grid, mixture: Mixture) -> list[bool]:
    """Those along which the grid holds a whole period."""
    domain = mixture.domain
    is_whole = np.isclose(grid.high - grid.low, domain.high - domain.low, rtol=1e-9, atol=0)
    return [
        name == "periodic" and bool(whole) for name, whole in zip(domain.conditions, is_whole, strict=True)
    ]


def find_grid_peaks(values: np.ndarray, grid: Grid, mixture: Mixture, min_height: float) -> np.ndarray:
    from scipy import ndimage

    borders = ["wrap" if wraps else "nearest" for wraps in _find_periodic_axes(grid, mixture)]
    distinct = values[tuple(slice(-1 if border == "wrap" else None) for border in borders)]
    around = ndimage.maximum_filter(distinct, 3, mode=borders)
    # A plateau is one patch of nodes that are as high as their neighbors but for ripples.
    is_level = (distinct >= around * (1 - RIPPLE)) & (distinct > distinct.max() * min_height)
    patches = ndimage.label(is_level, np.ones((3,) * values.ndim))[0]
    nodes = np.nonzero(is_level & (distinct == around))
    first = np.unique(patches[nodes], return_index=True)[1]
    first = first[np.argsort(-distinct[nodes][first], kind="stable")]
    return grid.low + np.stack(nodes, axis=1)[first] * grid.step


def find_path_saddles(peaks: np.ndarray, logpdf: LogDensity, mixture: Mixture) -> np.ndarray:
    """For peaks in falling order, the least log density on the best straight path to a nearby higher one."""
    from scipy.spatial import KDTree

    domain = mixture.domain
    periods = np.where([name == "periodic" for name in domain.conditions], domain.high - domain.low, 0.0)
    scaled, box = (peaks - peaks.min(axis=0)) / mixture.widths, periods / mixture.widths
    scaled = np.where(box > 0, scaled % np.where(box > 0, box, 1), scaled)
    saddles = np.full(len(peaks), -np.inf)
    repeats = KDTree(scaled, boxsize=box).query_pairs(_SAME_PEAK, output_type="ndarray").max(axis=1)
    saddles[repeats] = np.inf  # Many seeds reach the same peak.
    distinct = np.flatnonzero(saddles < 0)
    tree, lower, wanted = KDTree(scaled[distinct], boxsize=box), distinct[1:], _HIGHER_PEAKS + 1
    while lower.size:
        near = distinct[tree.query(scaled[lower], min(len(distinct), wanted))[1]]
        is_higher = near < lower[:, None]
        rows, columns = np.nonzero(is_higher & (is_higher.cumsum(axis=1) <= _HIGHER_PEAKS))
        starts = peaks[lower[rows]]
        offsets = peaks[near[rows, columns]] - starts
        offsets -= periods * np.round(offsets / np.where(periods > 0, periods, np.inf))
        # The first stop is close by, where a true mode must dip however far away the other is.
        first = np.minimum(1 / np.linalg.norm(offsets / mixture.widths, axis=1), _PATH_STOPS[0] / 2)
        fractions = np.c_[first, np.tile(_PATH_STOPS, (len(rows), 1))]
        path = domain.map_inside(
            (starts[:, None] + fractions[..., None] * offsets[:, None]).reshape(-1, len(box))
        )
        np.maximum.at(saddles, lower[rows], logpdf(path).reshape(fractions.shape).min(axis=1))
        lower, wanted = lower[~is_higher.any(axis=1)], 4 * wanted
    return saddles
