"""Pictures of clusters and of mode trees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize

from gpushift.core.longitudes import fit_longitudes
from gpushift.plotting.density import set_map_aspect

_MAX_DRAWN_POINTS = 30_000
_MIN_DRAWN_PER_CLUSTER = 200
_MAX_NUMBERED_CENTERS = 30
_MIN_MERGED_BARS, _MAX_BARS = 15, 400
_MARKER_AREA, _MARKER_SIZES = 12_000, (1.5, 20)  # In points²: of all the markers together, and of one.
_GRAY = (0.75, 0.75, 0.75)
# The strong colours first, and no grey, which is for unassigned points.
_COLORS = np.array(colormaps["tab20"](np.r_[0:14:2, 16, 18, 1:14:2, 17, 19]))[:, :3]


def plot_clusters(
    points: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    ax: Any = None,
    names: Sequence[str] | None = None,
    *,
    bandwidth: float | np.ndarray = 1.0,
    is_on_sphere: bool = False,
) -> Any:
    """Draw points by cluster, and return the axes. `names` are those of the columns.

    One column gives a histogram. More than two are projected on their two principal axes, at the scales of
    the `bandwidth` if it has one for each. On the sphere they are latitude and longitude, in degrees.
    """
    ax = _given_or_new_axes(ax)
    points = points.reshape(len(labels), -1)
    centers = centers.reshape(-1, points.shape[1]).astype(np.float64)
    rows, weights = _choose_rows(labels)
    shown, labels = points[rows].astype(np.float64), labels[rows]
    names = list(names) if names is not None else [f"axis {axis}" for axis in range(points.shape[1])]
    if is_on_sphere:
        longitudes = np.radians(shown[:, 1])
        middle = np.degrees(np.mean(fit_longitudes(longitudes, longitudes.max())))
        shown, centers = (
            np.c_[(each[:, 1] - middle + 180) % 360 + middle - 180, each[:, 0]] for each in (shown, centers)
        )
        names.reverse()
        ax.set_adjustable("datalim")
        set_map_aspect(ax, (shown[:, 1].min() + shown[:, 1].max()) / 2)
    if shown.shape[1] == 1:
        _draw_histogram(ax, shown[:, 0], labels, weights)
        centers, names = np.c_[centers, np.zeros(len(centers))], [names[0], "points"]
    else:
        if shown.shape[1] > 2:
            if np.ndim(bandwidth):
                scales = bandwidth if np.ndim(bandwidth) == 1 else np.sqrt(np.diag(bandwidth))
                shown, centers = shown / scales, centers / scales
            mean = shown.mean(axis=0)
            axes = np.linalg.eigh((shown - mean).T @ (shown - mean))[1][:, :-3:-1]
            shown, centers = (shown - mean) @ axes, (centers - mean) @ axes
            names = ["first principal axis", "second principal axis"]
        size = float(np.clip(_MARKER_AREA / len(shown), *_MARKER_SIZES))
        ax.scatter(*shown.T, c=_colors(labels), s=size, linewidths=0, rasterized=True)
    ax.scatter(
        *centers.T,
        marker="X",
        c="black",
        edgecolors="white",
        s=70 if len(centers) < 100 else 12,
        clip_on=False,
        zorder=3,
    )
    for number, center in enumerate(centers[:_MAX_NUMBERED_CENTERS]):
        ax.annotate(str(number), center, xytext=(6, 6), textcoords="offset points", fontweight="bold")
    _draw_color_bar(ax, len(centers))
    ax.ticklabel_format(useOffset=False, scilimits=(-5, 10))
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax


def plot_persistence(kept: np.ndarray, merged: np.ndarray, threshold: float, ax: Any = None) -> Any:
    """Draw a bar for each cluster in its color, and a gray one for the first merged modes, tallest first."""
    ax = _given_or_new_axes(ax)
    merged = merged[: max(len(kept), _MIN_MERGED_BARS)]
    values, labels = np.r_[kept, merged], np.r_[np.arange(len(kept)), np.full(len(merged), -1)]
    order = np.argsort(-values, kind="stable")[-_MAX_BARS:]
    ranks, values, labels = np.arange(len(values))[-_MAX_BARS:] + 1, values[order], labels[order]
    top = 1.15 * (np.max(values[np.isfinite(values)], initial=threshold) or 1)
    ax.bar(ranks, np.minimum(values, top), color=_colors(labels))
    if (is_infinite := np.isinf(values)).any():
        heights = np.full(is_infinite.sum(), top)
        ax.scatter(ranks[is_infinite], heights, marker="^", c="black", label="no path to a higher mode")
    ax.axhline(threshold, color="black", linestyle="--", linewidth=1, label="significant above")
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("modes, by rank")
    ax.set_ylabel("persistence: log(peak / saddle)")
    ax.legend(frameon=False, loc="upper right")
    return ax


def _draw_color_bar(ax: Any, clusters: int) -> None:
    shown = min(max(clusters, 1), len(_COLORS))
    shades = ScalarMappable(Normalize(-0.5, shown - 0.5), ListedColormap(_COLORS[:shown]))
    label = "cluster" if clusters <= shown else f"cluster, modulo {shown}"
    ax.figure.colorbar(shades, ax=ax, ticks=range(shown), label=label)


def _given_or_new_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _colors(labels: np.ndarray) -> np.ndarray:
    return np.where(labels[:, None] < 0, _GRAY, _COLORS[labels % len(_COLORS)])


def _choose_rows(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows to draw, among which small clusters still show, and how many points each stands for."""
    sizes = np.bincount(labels + 1)
    min_drawn = min(_MIN_DRAWN_PER_CLUSTER, _MAX_DRAWN_POINTS / len(sizes))
    probabilities = np.clip(min_drawn / np.maximum(sizes, 1), _MAX_DRAWN_POINTS / len(labels), 1).astype(
        np.float32
    )
    rows = np.flatnonzero(
        np.random.default_rng(0).random(len(labels), np.float32) < probabilities[labels + 1]
    )
    return rows, 1 / probabilities[labels[rows] + 1]


def _draw_histogram(ax: Any, values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
    edges = np.histogram_bin_edges(values, int(np.clip(2 * len(values) ** 0.5, 10, 150)))
    shades, below = np.where(labels < 0, -1, labels % len(_COLORS)), np.zeros(len(edges) - 1)
    for shade in np.unique(shades):
        above = below + np.histogram(values[shades == shade], edges, weights=weights[shades == shade])[0]
        ax.stairs(above, edges, baseline=below, fill=True, color=_colors(np.array([shade]))[0])
        below = above


def plot_mode_tree(
    bandwidths: np.ndarray, centers: list[np.ndarray], parents: list[np.ndarray], stable: int, ax: Any = None
) -> Any:
    """Draw each mode's path up through the bandwidths, in the colour of its cluster at level `stable`."""
    ax = _given_or_new_axes(ax)
    if centers[0].shape[1] == 1:
        places = [level[:, 0] for level in centers]
        ax.set_xlabel("mode")
    else:
        places = _dendrogram_places(parents, len(centers[-1]))
        ax.set_xticks([])
    clusters = np.arange(len(centers[stable]))
    colors = {stable: _colors(clusters)}
    for level in reversed(range(stable)):
        clusters = clusters[parents[level]]
        colors[level] = _colors(clusters)
    for level, above in enumerate(parents):
        heights = np.broadcast_to(bandwidths[level : level + 2], (len(above), 2))
        lines = np.stack([np.c_[places[level], places[level + 1][above]], heights], axis=2)
        ax.add_collection(LineCollection(list(lines), colors=colors.get(level, "black"), linewidths=1.2))
    ax.scatter(places[stable], np.full(len(places[stable]), bandwidths[stable]), c=colors[stable], zorder=3)
    ax.axhline(bandwidths[stable], color=_GRAY, linestyle="--", linewidth=1, label="default level", zorder=0)
    _draw_color_bar(ax, len(centers[stable]))
    ax.set_yscale("log")
    ax.set_ylabel("bandwidth")
    ax.autoscale_view()
    ax.legend(frameon=False, loc="upper right")
    return ax


def _dendrogram_places(parents: list[np.ndarray], roots: int) -> list[np.ndarray]:
    """Places along an axis at which no two branches cross: each mode is at the mean of its children."""
    ranks = np.arange(roots)
    for above in reversed(parents):
        ranks = np.argsort(np.argsort(ranks[above], kind="stable"))
    places = [ranks.astype(float)]
    for above in parents:
        places.append(np.bincount(above, places[-1]) / np.bincount(above))
    return places
