"""Regression by the modes of y given x (Einbeck and Tutz 2006)."""

from typing import Any

from gpushift.backend.arrays import (
    arange,
    cast,
    move_like,
    namespace,
    scatter,
    take_rows,
    working_float,
    zeros,
)
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.clustering.inputs import read
from gpushift.clustering.modes import GAUSSIAN, flat_equivalent, warn_if_unsettled
from gpushift.clustering.settings import MAX_ITER
from gpushift.clustering.summary import summarise
from gpushift.clustering.table import Table, computing
from gpushift.core.values import as_array, as_number
from gpushift.ops.mean_shift import ShiftParams, ShiftResult, shift_to_convergence, window_sums
from gpushift.ops.spatial_index import SpatialIndex, build_index

_SPACING = 0.5  # Of the values of y that are tried, in bandwidths.
_SAME_MODE = 0.1
_TOLERANCE = 1e-4
_PROBES_AT_ONCE = 1 << 18


def modal_regression(
    x: Any, y: Any, at: Any, bandwidth: Any, *, weights: Any = None, min_height: float = 0.05
) -> Array:
    """The modes of y given x, on every branch of the data.

    Parameters
    ----------
    x, y
        Shapes (n,) or (n, p), and (n,).
    at
        Values of x: shape (m,) or (m, p).
    bandwidth
        The Gaussian's standard deviation: a number, a pair for x and y, one number for each of the
        p + 1 axes, or a covariance matrix.
    weights
        One for each point, 0 or more.
    min_height
        Leave out modes lower than this share of the highest at the same x, such as lone points.

    Returns
    -------
    array
        Shape (m, k), highest mode first, padded with NaN. A row is all NaN where no x is within
        six bandwidths.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> x = np.linspace(0, 10, 600)
    >>> y = np.where(np.arange(600) % 3, x, -x)
    >>> gs.modal_regression(x, y, [3, 7], 0.3).round(1)
    array([[ 3., -3.],
           [ 7., -7.]])
    """
    min_height = as_number(min_height, "min_height", 0, 1)
    given = read(x, weights, images=False, name="x")
    xp, columns = namespace(given.table.points), given.table.points.shape[1]
    queries = read(at, dimensions=columns, images=False, name="at")
    responses = read(y, images=False, name="y")
    if tuple(responses.table.points.shape) != (given.table.count, 1):
        raise ValueError(
            f"y must be one number for each of the {given.table.count:,} rows of x, "
            f"not shape {tuple(responses.table.points.shape)}"
        )
    if columns > 1 and tuple(as_array(bandwidth, "bandwidth").shape) == (2,):
        bandwidth = [float(bandwidth[0])] * columns + [float(bandwidth[1])]
    parts = [move_like(part.table.points, given.table.points) for part in (given, responses, queries)]
    dtype = xp.result_type(*map(working_float, parts))
    weights = given.table.weights
    if responses.table.weights is not None:  # Some of y is masked.
        present = move_like(responses.table.weights, parts[0])
        weights = present if weights is None else weights * cast(present, weights.dtype)
    with computing():
        table, space = Table.read(
            xp.concat([cast(part, dtype) for part in parts[:2]], axis=1), weights
        ).placed()
        space, radius = space.with_bandwidth(bandwidth)
        summary = summarise(table, space, radius * flat_equivalent(GAUSSIAN), sample=False)
        cloud = build_index(summary.points, summary.weights, scale=radius)
        rule = ShiftParams(GAUSSIAN, radius, _TOLERANCE, MAX_ITER, fixed_axes=columns)
        # Whitening is triangular, so any y serves to place the values of x.
        any_y = xp.broadcast_to(table.points[:1, -1:], (queries.table.count, 1))
        places = space.embed(xp.concat([cast(parts[2], dtype), any_y], axis=1))[:, :-1]
        rows, ends = _climb_from_peaks(places, cloud, rule, min_height / 2)
        modes = _by_height(
            rows, space.restore(ends.positions)[:, -1], ends, places.shape[0], min_height, radius
        )
    warn_if_unsettled(int(xp.count_nonzero(~ends.converged)), MAX_ITER)  # synchronize
    return queries._replace(like=given.like).returned(
        queries.without_masked(cast(modes, dtype), float("nan"))
    )


def _climb_from_peaks(
    places: Array, cloud: SpatialIndex, rule: ShiftParams, least: float
) -> tuple[Array, ShiftResult]:
    """Try every occupied value of y at each place, and climb from those higher than their neighbours."""
    xp, step = namespace(places), _SPACING * rule.bandwidth
    cells = xp.sort(xp.unique_values(xp.round(cloud.points[:, -1] / step)))  # synchronize
    count, gaps, rows, ends = cells.shape[0], cells[1:] - cells[:-1] > 1.5, [], []
    for span in iter_slices(places.shape[0], max(1, _PROBES_AT_ONCE // count)):
        index = arange((span.stop - span.start) * count, places)
        ys = take_rows(cells, index % count)[:, None] * step
        probes = xp.concat([take_rows(places[span, :], index // count), ys], axis=1)
        heights = xp.reshape(window_sums(probes, cloud, rule)[:, -1], (-1, count))
        rises, edge = heights[:, 1:] > heights[:, :-1], xp.ones_like(heights[:, :1], dtype=xp.bool)
        peaks = xp.concat([edge, rises | gaps], axis=1) & xp.concat([~rises | gaps, edge], axis=1)
        peaks &= heights > least * xp.max(heights, axis=1, keepdims=True)
        chosen = xp.nonzero(xp.reshape(peaks, (-1,)))[0]  # synchronize
        rows.append(chosen // count + span.start)
        ends.append(shift_to_convergence(take_rows(probes, chosen), cloud, rule))
    return xp.concat(rows), ShiftResult.concat(ends)


def _by_height(
    rows: Array, values: Array, ends: ShiftResult, count: int, min_height: float, bandwidth: float
) -> Array:
    """Lay the different modes of each row side by side. They come in order of row, then of y."""
    xp, heights, ys = namespace(rows), ends.mass, ends.positions[:, -1]
    if not rows.shape[0]:
        return zeros((count, 1), values.dtype, values) + float("nan")
    new = (rows[1:] != rows[:-1]) | (xp.abs(ys[1:] - ys[:-1]) > _SAME_MODE * bandwidth)
    highest = scatter(zeros((count,), heights.dtype, heights), rows, heights, "maximum")
    kept = xp.nonzero(xp.concat([rows[:1] >= 0, new]) & (heights >= min_height * take_rows(highest, rows)))[0]
    kept = take_rows(kept, xp.argsort(-take_rows(heights, kept), stable=True))
    kept = take_rows(kept, xp.argsort(take_rows(rows, kept), stable=True))
    rows = take_rows(rows, kept)
    ranks = arange(rows.shape[0], rows) - xp.searchsorted(rows, rows)
    width = int(xp.max(ranks)) + 1  # synchronize
    blank = zeros((count * width,), values.dtype, values) + float("inf")
    modes = xp.reshape(
        scatter(blank, rows * width + ranks, take_rows(values, kept), "minimum"), (count, width)
    )
    return xp.where(xp.isinf(modes), xp.full_like(modes, float("nan")), modes)
