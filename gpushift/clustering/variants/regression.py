"""Regression by the modes of y given x (Einbeck and Tutz 2006)."""

from typing import Literal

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
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.clustering.coreset import build_coreset
from gpushift.clustering.inputs import parse_points
from gpushift.clustering.metrics import prepare_source
from gpushift.clustering.modes import GAUSSIAN, flat_equivalent, warn_if_unconverged
from gpushift.clustering.options import MAX_ITER
from gpushift.core.bandwidth import BandwidthLike
from gpushift.core.source import ArraySource, numeric_context
from gpushift.core.values import as_array, as_choice, as_number
from gpushift.density.selectors.select import select_for_derivative
from gpushift.ops.mean_shift import ShiftParams, ShiftResult, shift_to_convergence, window_sums
from gpushift.ops.spatial_index import SpatialIndex, build_index

_SPACING = 0.5  # Of the values of y that are tried, in bandwidths.
_SAME_MODE = 0.1  # In bandwidths.
_TOLERANCE = 1e-4  # Well below that, so that slow seeds of one mode end together.
_PROBE_HEIGHT_FRACTION = 1 / 2  # A tried value may be this much lower than the mode beside it.
_PROBES_PER_CHUNK = 1 << 18


@entry_point
def modal_regression(
    x: Array,
    y: Array,
    at: Array,
    bandwidth: BandwidthLike | Literal["auto"] = "auto",
    *,
    weights: Array | None = None,
    min_height: float = 0.05,
) -> Array:
    """The modes of y given x, on every branch of the data.

    Parameters
    ----------
    x : array_like of shape (n,) or (n, p)
        The predictors, on any device.
    y : array_like of shape (n,)
        The responses.
    at : array_like of shape (m,) or (m, p)
        The values of x at which to find the modes.
    bandwidth : float, array_like or "auto"
        The Gaussian's standard deviation: a number, a pair for x and y, one number for each of the
        p + 1 axes, or a covariance matrix. The default is chosen for each axis from the joint density.
    weights : array_like of shape (n,), optional
        0 or more.
    min_height : float
        Leave out modes lower than this fraction of the highest at the same x, such as lone points.

    Returns
    -------
    array of shape (m, k)
        Highest mode first, padded with NaN. A row is all NaN where no x is within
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
    predictors = parse_points(x, weights, images=False, name="x")
    xp, columns = namespace(predictors.source.points), predictors.source.points.shape[1]
    queries = parse_points(at, dimensions=columns, images=False, name="at")
    responses = parse_points(y, images=False, name="y")
    if tuple(responses.source.points.shape) != (predictors.source.count, 1):
        raise ValueError(
            f"y must be one number for each of the {predictors.source.count:,} rows of x, "
            f"not shape {tuple(responses.source.points.shape)}"
        )
    if isinstance(bandwidth, str):
        as_choice(bandwidth, "bandwidth", ["auto"])
    elif columns > 1 and tuple(as_array(bandwidth, "bandwidth").shape) == (2,):
        pair = as_array(bandwidth, "bandwidth")
        bandwidth = [float(pair[0])] * columns + [float(pair[1])]
    parts = [
        move_like(part.source.points, predictors.source.points) for part in (predictors, responses, queries)
    ]
    dtype = xp.result_type(*map(working_float, parts))
    weights = predictors.source.weights
    if responses.source.weights is not None:  # Some of y is masked.
        present = move_like(responses.source.weights, parts[0])
        weights = present if weights is None else weights * cast(present, weights.dtype)
    with numeric_context():
        joint = xp.concat([cast(part, dtype) for part in parts[:2]], axis=1)
        source = ArraySource.from_table(joint, weights)
        bandwidth = select_for_derivative(source, 2) if isinstance(bandwidth, str) else bandwidth
        source, space = prepare_source(source)
        space, radius = space.with_bandwidth(bandwidth)
        coreset = build_coreset(source, space, radius * flat_equivalent(GAUSSIAN), may_sample=False)
        index = build_index(coreset.points, coreset.weights, scale=radius)
        params = ShiftParams(GAUSSIAN, radius, _TOLERANCE, MAX_ITER, fixed_axes=columns)
        # Whitening is triangular, so any y serves to place the values of x.
        any_y = xp.broadcast_to(source.points[:1, -1:], (queries.source.count, 1))
        places = space.embed(xp.concat([cast(parts[2], dtype), any_y], axis=1))[:, :-1]
        rows, ends = _shift_from_peaks(places, index, params, min_height * _PROBE_HEIGHT_FRACTION)
        modes = _tabulate_modes(
            rows, space.restore(ends.positions)[:, -1], ends, places.shape[0], min_height, radius
        )
    warn_if_unconverged(int(xp.count_nonzero(~ends.converged)), MAX_ITER)  # synchronize
    return queries._replace(like=predictors.like).to_result(cast(modes, dtype), float("nan"))


def _shift_from_peaks(
    places: Array, index: SpatialIndex, params: ShiftParams, min_height: float
) -> tuple[Array, ShiftResult]:
    """Try every occupied value of y at each place, and shift from those higher than their neighbors."""
    xp, step = namespace(places), _SPACING * params.bandwidth
    cells = xp.sort(xp.unique_values(xp.round(index.points[:, -1] / step)))  # synchronize
    count, gaps, rows, ends = cells.shape[0], cells[1:] - cells[:-1] > 1.5, [], []
    for span in iter_slices(places.shape[0], max(1, _PROBES_PER_CHUNK // count)):
        flat_index = arange((span.stop - span.start) * count, places)
        ys = take_rows(cells, flat_index % count)[:, None] * step
        probes = xp.concat([take_rows(places[span, :], flat_index // count), ys], axis=1)
        heights = xp.reshape(window_sums(probes, index, params)[:, -1], (-1, count))
        rises, edge = heights[:, 1:] > heights[:, :-1], xp.ones_like(heights[:, :1], dtype=xp.bool)
        peaks = xp.concat([edge, rises | gaps], axis=1) & xp.concat([~rises | gaps, edge], axis=1)
        peaks &= heights > min_height * xp.max(heights, axis=1, keepdims=True)
        chosen = xp.nonzero(xp.reshape(peaks, (-1,)))[0]  # synchronize
        rows.append(chosen // count + span.start)
        ends.append(shift_to_convergence(take_rows(probes, chosen), index, params))
    return xp.concat(rows), ShiftResult.concat(ends)


def _tabulate_modes(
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
