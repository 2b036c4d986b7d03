"""Choosing a bandwidth: which selector, on which lattice, and the treatment of degenerate data."""

from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, widest_float
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.kernels import KernelName, as_kernel
from gpushift.core.source import ArraySource, PointSource
from gpushift.core.values import as_choice
from gpushift.density.dataset import Bins, Dataset, as_dataset
from gpushift.density.domain import Box, Domain, finite_or
from gpushift.density.grid import MAX_GRID_AXES
from gpushift.density.lattice import make_aligned_lattice
from gpushift.density.selectors import criteria
from gpushift.density.selectors.criteria import SearchRange, normal_reference
from gpushift.density.selectors.neighbors import widen_for_curves, widen_for_sparse_points
from gpushift.density.selectors.plugin import two_stage_plugin
from gpushift.density.selectors.rules import RULES, apply_rule
from gpushift.density.selectors.spectrum import compute_spectrum

SelectorName = Literal["auto", "silverman", "scott", "sj", "isj", "lscv", "plugin"]
METHODS = get_args(SelectorName)

# By dimension: the first lattice has this many nodes an axis, times n to the rate at which bandwidths shrink.
_FIRST_LENGTH = {1: 256, 2: 48, 3: 10}
_MAX_LENGTH = {1: 1 << 20, 2: 2048, 3: 160}
_MIN_STEPS_PER_BANDWIDTH = {1: 4.0, 2: 0.8, 3: 0.7}  # For a lattice to be fine enough.
MAX_DATA_DRIVEN_AXES = 32  # Beyond this, no sample is large enough to show fine detail.
_CURVE_VOLUME = 0.03  # A kernel this much smaller than a normal sample's may be fitting a curve.
_OVERSMOOTHED = 1.08  # No density's best bandwidth is more than this times a normal's (Terrell 1990).
_BOUNDARY_OVERSMOOTHING = 4  # That bound fails on an interval, where the best density may be flat.
# Between two boundaries, a wider kernel leaves so few frequencies that noise looks like detail on other axes.
_MAX_PERIOD_FRACTION = 0.1
_MIN_EFFECTIVE_SIZE = 1.001
_CONSTANT_RANGE = 16  # In units of rounding.
_MAX_SCALE = 1e100  # Densities multiply lengths together, and the products must fit a float64.
# Rounded data gets a bandwidth of this many steps, which hides them, or of this many deviations if less.
_ROUNDING_STEPS, _ROUNDING_DEVIATIONS = 0.75, 0.65
_MIN_ROWS_OFF_ATOMS = 5
_MAX_TRANSPOSED_ROWS = 16  # So few, with ten times as many columns, are more likely the axes.
# Least eigenvalues of the correlation matrix: of points near a line, and of points that cannot be sphered.
_COLLINEAR_EIGENVALUE, _SINGULAR_EIGENVALUE = 0.01, 1e-10
_PILOT_REACH = 7  # In deviations, times n to the rate of the widest pilot.
# A lattice that is too coarse is cut to these quantiles where that halves it. Else its nodes multiply by at
# most the first ratio, and it is final if they cannot by the second.
_CENTRAL_QUANTILES, _MAX_GROWTH, _MIN_GROWTH = [0.005, 0.995], 8, 1.2
_FINAL_STEPS_PER_BANDWIDTH = 1.5  # On that lattice. No automatic grid could show a narrower kernel.
_REFINED_PILOT_REACH = 12  # In bandwidths, once there is a first answer.


class Selection(NamedTuple):
    value: np.ndarray  # A Gaussian's standard deviations, or its covariance.
    bins: Bins | None = None  # The data on a lattice around `data.box`, for the estimate to use again.


@entry_point
def select_bandwidth(
    points: Array,
    method: SelectorName = "auto",
    *,
    weights: Array | None = None,
    kernel: KernelName = "gaussian",
) -> float | Array:
    """Choose a bandwidth for `kde`, in time linear in the number of points.

    Parameters
    ----------
    points : array_like of shape (n, d) or (n,)
        On any device.
    method : {"auto", "silverman", "scott", "sj", "isj", "lscv", "plugin"}
        ``"silverman"`` and ``"scott"`` are R's ``bw.nrd0`` and ``bw.nrd``. ``"sj"`` is Sheather and Jones's
        solve-the-equation rule, ``"isj"`` Botev's improvement of it, ``"lscv"`` least-squares
        cross-validation, and ``"plugin"`` the two-stage plug-in matrix. ``"auto"`` is ``"isj"``.
    weights : array_like of shape (n,), optional
        Whole numbers are counts. Of others only the ratios matter: the sample size is (Σw)² / Σw².
    kernel : str
        The kernel of `kde` that the bandwidth is for.

    Returns
    -------
    float or array
        A number in one dimension. Otherwise one number for each axis, or from ``"plugin"`` a matrix.

    Examples
    --------
    >>> import gpushift as gs
    >>> round(gs.select_bandwidth([1, 2, 4, 8, 16], "silverman"), 3)
    2.921
    """
    like = points if hasattr(points, "device") else np.zeros(0)
    return select_for_kernel(as_dataset(points, weights), method, kernel, like)


def select_for_kernel(data: Dataset, method: str, kernel: str, like: Array) -> float | Array:
    """`select_bandwidth` for any dataset. An array comes back on the device of `like`."""
    value = convert_to_kernel(select(data, method, Domain.unbounded(data.dimensions)).value, kernel)
    return value if isinstance(value, float) else move_like(value, like)


def convert_to_kernel(selected: np.ndarray, kernel: str) -> float | np.ndarray:
    """A Gaussian's bandwidth as the equivalent one of this kernel."""
    value = selected * as_kernel(kernel).gaussian_equivalent(len(selected)) ** selected.ndim
    return float(value.item() ** (1 / value.ndim)) if value.size == 1 else value


def select(data: Dataset, method: str, domain: Domain) -> Selection:
    """A Gaussian's bandwidth for data that lies within the domain's boundaries."""
    as_choice(method, "a bandwidth's method", METHODS)
    low, high = data.box
    varying = np.flatnonzero(
        high - low > _CONSTANT_RANGE * np.spacing(np.maximum(abs(low), abs(high)))
    ).tolist()
    if not varying or data.subsample.effective_size < _MIN_EFFECTIVE_SIZE:
        data.source.check()
        raise ValueError("cannot choose a bandwidth: all the weight is at one point. Pass a bandwidth")
    if not data.is_binned and data.count <= _MAX_TRANSPOSED_ROWS and data.dimensions > 10 * data.count:
        raise ValueError(
            f"cannot choose a bandwidth from {data.count} points in {data.dimensions} dimensions. "
            "Each row is a point: transpose the array, or pass a bandwidth"
        )
    check_scale((high - low)[varying], "the data's range")
    if len(varying) < data.dimensions:  # A constant axis has no scale, so it takes the others' mean.
        found = select(data.marginal(varying), method, domain.marginal(varying)).value
        borrowed = np.exp(np.log(found if found.ndim == 1 else np.diag(found)).mean())
        value = np.full(len(low), borrowed) if found.ndim == 1 else np.eye(len(low)) * borrowed
        value[np.ix_(*[varying] * found.ndim)] = found
        return Selection(value)
    if method in RULES:
        return Selection(apply_rule(method, data))
    if not (data.subsample.deviation > 0).all():  # So few points differ that the subsample missed them.
        return Selection(apply_rule("silverman", data))
    if data.dimensions > MAX_DATA_DRIVEN_AXES:
        widths = data.subsample.robust_deviation * normal_reference(
            data.subsample.effective_size, data.dimensions
        )
        return Selection(np.diag(widths**2) if method == "plugin" else widths)
    if (method != "plugin" or data.dimensions == 1) and (ordinary := _drop_atoms(data)) is not None:
        found = select(ordinary, method, domain).value
        size = data.subsample.effective_size * ordinary.subsample.total_weight / data.subsample.weights.sum()
        found = found * min(ordinary.subsample.effective_size / size, 1) ** (
            found.ndim / (data.dimensions + 4)
        )
        return Selection(_apply_floor(found, _rounding_floor(data)))
    if method == "plugin":
        return Selection(_apply_floor(_select_plugin(data), _rounding_floor(data)))
    if data.dimensions > (1 if method == "sj" else MAX_GRID_AXES):
        size = data.subsample.effective_size
        growth = normal_reference(size, data.dimensions) / normal_reference(size, 1)
        return Selection(_select_by_axis(data, method, domain) * growth)
    # On a line the best bandwidth is 0, so there each axis gets at least what it would alone.
    is_collinear = data.dimensions > 1 and np.linalg.eigvalsh(_correlation(data))[0] < _COLLINEAR_EIGENVALUE
    floor = _select_by_axis(data, method, domain) if is_collinear else _rounding_floor(data)
    return _select_on_lattices(data, method, domain, floor)


def select_default(data: Dataset, domain: Domain) -> Selection:
    """The bandwidth of a default estimate, for data in its final coordinates."""
    found = select(data, "isj", domain)
    if data.dimensions <= MAX_GRID_AXES:
        return found._replace(value=widen_for_sparse_points(found.value, data.subsample))
    return found


def select_for_derivative(source: PointSource, order: int) -> np.ndarray:
    """A Gaussian's standard deviations for the density's derivatives, which need more smoothing than it does.

    The default's are widened by the ratio that is right for normal data (Chacón, Duong and Wand 2011).
    """
    data = Dataset(source.rescale_weights())
    widths = select_default(data, Domain.unbounded(data.dimensions)).value
    size, dimensions = data.effective_size, data.dimensions
    return widths * (normal_reference(size, dimensions + 2 * order) / normal_reference(size, dimensions))


def check_scale(lengths: np.ndarray, name: str) -> None:
    if not 1 / _MAX_SCALE <= min(lengths) <= max(lengths) <= _MAX_SCALE:
        raise ValueError(f"{name} must be from 1e-100 to 1e100, not {lengths}: change the data's unit")


def _rounding_floor(data: Dataset) -> np.ndarray:
    """The least bandwidth that hides the rounding of the data, unless that would hide the data too."""
    return np.minimum(
        _ROUNDING_STEPS * data.subsample.rounding_step, _ROUNDING_DEVIATIONS * data.subsample.deviation
    )


def _apply_floor(value: np.ndarray, floor: np.ndarray) -> np.ndarray:
    if value.ndim == 1:
        return np.maximum(value, floor)
    return value + np.diag(np.maximum(floor**2 - np.diag(value), 0))


def _drop_atoms(data: Dataset) -> Dataset | None:
    """The subsample without its point masses, which would draw any bandwidth to 0. None if it has none."""
    subsample = data.subsample
    if not any(map(len, subsample.atoms)):
        return None
    kept = ~np.any(
        [np.isin(column, atoms) for column, atoms in zip(subsample.rows.T, subsample.atoms, strict=True)],
        axis=0,
    )
    if kept.sum() < _MIN_ROWS_OFF_ATOMS or not np.ptp(subsample.rows[kept], axis=0).all():
        return None
    return Dataset(ArraySource(subsample.rows[kept], subsample.weights[kept]))


def _select_by_axis(data: Dataset, method: str, domain: Domain) -> np.ndarray:
    axes = range(data.dimensions)
    return np.concatenate(
        [select(data.marginal([axis]), method, domain.marginal([axis])).value for axis in axes]
    )


def _correlation(data: Dataset) -> np.ndarray:
    offsets, weights = data.subsample.centered_inliers
    covariance = (offsets * weights) @ offsets.T
    scales = np.sqrt(np.diag(covariance))
    return covariance / scales / scales[:, None]


def _first_lengths(data: Dataset) -> np.ndarray:
    dimensions = data.dimensions
    length = _FIRST_LENGTH[dimensions] * data.subsample.effective_size ** (1 / (dimensions + 4))
    return np.full(dimensions, min(round(length), _MAX_LENGTH[dimensions]))


def _pilot_reach(data: Dataset) -> np.ndarray:
    """The reach of the widest pilot kernel."""
    return (
        _PILOT_REACH
        * data.subsample.deviation
        * data.subsample.effective_size ** (-1 / (data.dimensions + 8))
    )


def _bin_box(data: Dataset, box: Box, lengths: np.ndarray, domain: Domain) -> Bins:
    support = domain.support
    box = finite_or(support.low, box[0]), finite_or(support.high, box[1])
    return data.bin(make_aligned_lattice(box, (box[1] - box[0]) / lengths, domain, box[0]))


def _select_on_lattices(data: Dataset, method: str, domain: Domain, floor: np.ndarray) -> Selection:
    """Select on a lattice, and again on a finer one for as long as the answer is too small for it."""
    subsample, dimensions, padding = data.subsample, data.dimensions, _pilot_reach(data)
    found = subsample.robust_deviation * normal_reference(subsample.effective_size, dimensions)
    box, lengths, wanted = data.box, _first_lengths(data), _MIN_STEPS_PER_BANDWIDTH[dimensions]
    while True:
        bins = _bin_box(data, box, lengths, domain)
        spectrum, steps = compute_spectrum(bins, domain, subsample, padding), np.array(bins.lattice.step)
        lower = np.maximum(floor, steps * wanted / 2)
        upper = subsample.deviation * normal_reference(spectrum.size, dimensions) * _OVERSMOOTHED
        upper *= [_BOUNDARY_OVERSMOOTHING if name else 1 for name in domain.conditions]
        if dimensions > 1:
            lengths_per_period = [2 if name == "reflect" else 1 for name in domain.conditions]
            periods = (domain.support.high - domain.support.low) * lengths_per_period
            upper = np.minimum(upper, _MAX_PERIOD_FRACTION * periods)
        upper = np.maximum(upper, lower)
        search = SearchRange(np.clip(found, lower, upper), lower, upper, bool(subsample.rounding_step.any()))
        if method == "sj":
            found = criteria.sheather_jones(spectrum, search, float(subsample.robust_deviation[0]))
        elif method == "lscv":
            found = criteria.cross_validation(spectrum, search)
        else:
            found = criteria.improved_sheather_jones(spectrum, search)
        if dimensions > 1 and np.prod(found / upper) < _CURVE_VOLUME:
            found = widen_for_curves(found, subsample)
        is_coarse = found < wanted * steps
        if not is_coarse.any():
            return Selection(found, bins if box is data.box else None)
        low, high = subsample.inliers.quantiles(_CENTRAL_QUANTILES)
        has_tails = is_coarse & (high > low) & (high - low < (box[1] - box[0]) / 2)
        headroom = np.prod(_MAX_LENGTH[dimensions] / lengths) ** (1 / is_coarse.sum())
        if not has_tails.any() and headroom < _MIN_GROWTH:
            return Selection(np.maximum(found, _FINAL_STEPS_PER_BANDWIDTH * steps))
        box = np.where(has_tails, low, box[0]), np.where(has_tails, high, box[1])
        padding = padding if dimensions == 1 else np.minimum(padding, _REFINED_PILOT_REACH * found)
        growth = min(headroom, _MAX_GROWTH ** (1 / is_coarse.sum()))
        lengths = np.where(is_coarse & ~has_tails, np.round(lengths * growth), lengths)


def _select_plugin(data: Dataset) -> np.ndarray:
    subsample, dimensions = data.subsample, data.dimensions
    unbounded = Domain.unbounded(dimensions)
    eigenvalues, eigenvectors = np.linalg.eigh(_correlation(data))
    if eigenvalues[0] < _SINGULAR_EIGENVALUE:
        return np.diag(select(data, "isj", unbounded).value ** 2)
    scales = subsample.robust_deviation if dimensions == 1 else subsample.deviation
    root = scales[:, None] * (eigenvectors * np.sqrt(eigenvalues)) @ eigenvectors.T
    if dimensions == 2:  # There the pilot of ks depends on the rotation: its root is the symmetric one.
        left, _, right = np.linalg.svd(root)
        root = root @ (left @ right).T
    center, inverse = subsample.median, np.linalg.inv(root).T

    def sphere(points: Array) -> Array:
        wide = cast(points, widest_float(points))  # NumPy is slow to broadcast along short rows.
        offsets = [wide[:, axis] - origin for axis, origin in enumerate(center.tolist())]
        return namespace(points).stack(offsets, axis=1) @ move_like(inverse, points)

    sphered = data.transform(sphere, dimensions)
    sphered.subsample = replace(sphered.subsample, bin_step=0.0)
    if dimensions > MAX_GRID_AXES:
        return root * select(sphered, "sj", unbounded).value ** 2 @ root.T
    lengths = np.minimum(2 * _first_lengths(sphered), _MAX_LENGTH[dimensions])
    spectrum = compute_spectrum(
        _bin_box(sphered, sphered.box, lengths, unbounded),
        unbounded,
        sphered.subsample,
        _pilot_reach(sphered),
        is_signed=True,
    )
    matrix = root @ two_stage_plugin(spectrum) @ root.T
    return (matrix + matrix.T) / 2
