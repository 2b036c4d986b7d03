"""Choosing a bandwidth from the data: which selector, on which lattice, and what to do about awkward data."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, widest_float
from gpushift.backend.dispatch import accepts_dask
from gpushift.backend.libraries import Array
from gpushift.core.kernels import as_kernel
from gpushift.core.values import as_choice
from gpushift.density import criteria
from gpushift.density.criteria import Search, normal_reference
from gpushift.density.curves import widened_for_curves
from gpushift.density.domain import Domain, finite_or
from gpushift.density.grid import aligned_lattice, bins_before_box
from gpushift.density.rules import RULES, apply_rule
from gpushift.density.source import Bins, Box, Source, as_source
from gpushift.density.spectrum import spectrum_of

METHODS = ("auto", *RULES, "sj", "isj", "lscv", "plugin")

# By dimension: the first lattice has this many nodes an axis, times n to the rate at which bandwidths shrink.
_FIRST_LENGTH = {1: 256, 2: 48, 3: 10}
_MAX_LENGTH = {1: 1 << 20, 2: 2048, 3: 160}
_STEPS_WANTED = {1: 4.0, 2: 0.8, 3: 0.7}  # In a bandwidth, for the lattice to be fine enough.
_MAX_DATA_DRIVEN_AXES = 32  # Beyond this, no sample is large enough to show fine detail.
_SUSPECT_VOLUME = 0.03  # A kernel this much smaller than a normal sample's may be fitting a curve.
_OVERSMOOTHED = 1.08  # No density's best bandwidth is more than this times a normal's (Terrell 1990).


class Selection(NamedTuple):
    value: np.ndarray  # A Gaussian's standard deviations, or its covariance.
    bins: Bins | None = None  # The data on a lattice around `source.box`, for the estimate to use again.


@accepts_dask
def select_bandwidth(
    points: Any, method: str = "auto", *, weights: Any = None, kernel: str = "gaussian"
) -> Any:
    """Choose a bandwidth for `kde`, in time linear in the number of points.

    Parameters
    ----------
    points
        Shape (n, d), or (n,) in one dimension.
    method
        ``"silverman"`` and ``"scott"`` are R's ``bw.nrd0`` and ``bw.nrd``. ``"sj"`` is Sheather and Jones's
        solve-the-equation rule, ``"isj"`` Botev's improvement of it, ``"lscv"`` least-squares
        cross-validation, and ``"plugin"`` the two-stage plug-in matrix. ``"auto"`` is ``"isj"``.
    weights
        One for each point. Only their ratios matter: the sample size is (Σw)² / Σw².
    kernel
        The kernel that the bandwidth is for.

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
    source = as_source(points, weights)
    value = bandwidth_value(select(source, method, Domain.open(source.dimensions)).value, kernel)
    return value if isinstance(value, float) or not hasattr(points, "device") else move_like(value, points)


def bandwidth_value(selected: np.ndarray, kernel: str) -> float | np.ndarray:
    """A selection as the bandwidth of this kernel."""
    value = selected * as_kernel(kernel).per_gaussian(len(selected)) ** selected.ndim
    return float(value.item() ** (1 / value.ndim)) if value.size == 1 else value


def select(source: Source, method: str, domain: Domain) -> Selection:
    as_choice(method, "a bandwidth's method", METHODS)
    is_plain = method in ("auto", "isj") and source.dimensions == 1 and not domain.has_walls
    first = bins_before_box(source, lambda _: _first_lengths(source)[0] / 1.5) if is_plain else None
    low, high = source.box
    varying = np.flatnonzero(high - low > 16 * np.spacing(np.maximum(abs(low), abs(high)))).tolist()
    if not varying or source.survey.size < 1.001:
        source.check()
        raise ValueError("cannot choose a bandwidth: all the weight is at one point. Pass a bandwidth")
    if source.is_raw and source.count <= 3 and source.dimensions > 10 * source.count:
        raise ValueError(
            f"cannot choose a bandwidth from {source.count} points in {source.dimensions} dimensions. "
            "Each row is a point: transpose the array, or pass a bandwidth"
        )
    check_scale((high - low)[varying], "the data's range")
    if len(varying) < source.dimensions:  # A constant axis has no scale, so it borrows the others'.
        found = select(source.along(varying), method, domain.along(varying)).value
        borrowed = np.exp(np.log(found if found.ndim == 1 else np.diag(found)).mean())
        value = np.full(len(low), borrowed) if found.ndim == 1 else np.eye(len(low)) * borrowed
        value[np.ix_(*[varying] * found.ndim)] = found
        return Selection(value)
    if method in RULES:
        return Selection(apply_rule(method, source))
    if not (source.survey.deviation > 0).all():  # So few points differ that the survey missed them.
        return Selection(apply_rule("silverman", source))
    if source.dimensions > _MAX_DATA_DRIVEN_AXES:
        widths = source.survey.spread * normal_reference(source.survey.size, source.dimensions)
        return Selection(np.diag(widths**2) if method == "plugin" else widths)
    if (ordinary := _without_atoms(source)) is not None:
        found = select(ordinary, method, domain).value
        size = source.survey.size * ordinary.survey.total / source.survey.weights.sum()
        found = found * min(ordinary.survey.size / size, 1) ** (found.ndim / (source.dimensions + 4))
        return Selection(_at_least(found, _floor(source)))
    if method == "plugin":
        return Selection(_at_least(_plugin(source), _floor(source)))
    if source.dimensions > (1 if method == "sj" else 3):
        size = source.survey.size
        growth = normal_reference(size, source.dimensions) / normal_reference(size, 1)
        return Selection(_by_marginals(source, method, domain) * growth)
    # On a line the best bandwidth is 0, so there each axis gets at least what it would alone.
    is_thin = source.dimensions > 1 and np.linalg.eigvalsh(_correlation(source))[0] < 0.01
    floor = _by_marginals(source, method, domain) if is_thin else _floor(source)
    return _on_lattices(source, method, domain, floor, first)


def check_scale(lengths: np.ndarray, name: str) -> None:
    """Densities multiply lengths together, and the products must fit a float64."""
    if not 1e-100 <= min(lengths) <= max(lengths) <= 1e100:
        raise ValueError(f"{name} must be from 1e-100 to 1e100, not {lengths}: change the data's unit")


def _floor(source: Source) -> np.ndarray:
    """The least bandwidth that hides the rounding of the data, unless that would hide the data too."""
    return np.minimum(0.75 * source.survey.resolution, 0.65 * source.survey.deviation)


def _at_least(value: np.ndarray, floor: np.ndarray) -> np.ndarray:
    if value.ndim == 1:
        return np.maximum(value, floor)
    return value + np.diag(np.maximum(floor**2 - np.diag(value), 0))


def _without_atoms(source: Source) -> Source | None:
    """The survey's rows that are on no atom, since any bandwidth blurs one. None if there are none."""
    survey = source.survey
    if not any(map(len, survey.atoms)):
        return None
    kept = ~np.any(
        [np.isin(column, atoms) for column, atoms in zip(survey.rows.T, survey.atoms, strict=True)], axis=0
    )
    if kept.sum() < 5 or not np.ptp(survey.rows[kept], axis=0).all():
        return None
    return Source(survey.rows[kept], survey.weights[kept])


def _by_marginals(source: Source, method: str, domain: Domain) -> np.ndarray:
    axes = range(source.dimensions)
    return np.concatenate([select(source.along([axis]), method, domain.along([axis])).value for axis in axes])


def _correlation(source: Source) -> np.ndarray:
    offsets, shares = source.survey.core
    covariance = (offsets * shares) @ offsets.T
    scales = np.sqrt(np.diag(covariance))
    return covariance / scales / scales[:, None]


def _first_lengths(source: Source) -> np.ndarray:
    dimensions = source.dimensions
    length = _FIRST_LENGTH[dimensions] * source.survey.size ** (1 / (dimensions + 4))
    return np.full(dimensions, min(round(length), _MAX_LENGTH[dimensions]))


def _room(source: Source) -> np.ndarray:
    """The reach of the widest pilot kernel."""
    return 7 * source.survey.deviation * source.survey.size ** (-1 / (source.dimensions + 8))


def _binned(source: Source, box: Box, lengths: np.ndarray, domain: Domain) -> Bins:
    walls = domain.walls_only
    box = finite_or(walls.low, box[0]), finite_or(walls.high, box[1])
    return source.bins(aligned_lattice(box, (box[1] - box[0]) / lengths, domain, box[0]))


def _on_lattices(
    source: Source, method: str, domain: Domain, floor: np.ndarray, bins: Bins | None
) -> Selection:
    """Select on a lattice, and again on a finer one for as long as the answer is too small for it."""
    survey, dimensions, room = source.survey, source.dimensions, _room(source)
    found = survey.spread * normal_reference(survey.size, dimensions)
    box, lengths, wanted = source.box, _first_lengths(source), _STEPS_WANTED[dimensions]
    while True:
        bins = bins or _binned(source, box, lengths, domain)
        spectrum, steps = spectrum_of(bins, domain, survey, room), np.array(bins.lattice.step)
        least = np.maximum(floor, steps * wanted / 2)
        most = survey.deviation * normal_reference(spectrum.size, dimensions) * _OVERSMOOTHED
        most = np.maximum(most * [4 if name else 1 for name in domain.boundaries], least)
        search = Search(np.clip(found, least, most), least, most, bool(survey.resolution.any()))
        if method == "sj":
            found = criteria.sheather_jones(spectrum, search, float(survey.spread[0]))
        elif method == "lscv":
            found = criteria.cross_validation(spectrum, search)
        else:
            found = criteria.improved_sheather_jones(spectrum, search)
        if dimensions > 1 and np.prod(found / most) < _SUSPECT_VOLUME:
            found = widened_for_curves(found, survey)
        is_coarse = found < wanted * steps
        if not is_coarse.any():
            return Selection(found, bins if box is source.box else None)
        low, high = survey.without_strays.quantiles([0.005, 0.995])
        has_tails = is_coarse & (high > low) & (high - low < (box[1] - box[0]) / 2)
        spare = np.prod(_MAX_LENGTH[dimensions] / lengths) ** (1 / is_coarse.sum())
        if not has_tails.any() and spare < 1.2:
            return Selection(np.maximum(found, 1.5 * steps))  # No grid could show more.
        box = np.where(has_tails, low, box[0]), np.where(has_tails, high, box[1])
        room = room if dimensions == 1 else np.minimum(room, 12 * found)
        growth = min(spare, 8 ** (1 / is_coarse.sum()))
        lengths = np.where(is_coarse & ~has_tails, np.round(lengths * growth), lengths)
        bins = None


def _plugin(source: Source) -> np.ndarray:
    survey, dimensions = source.survey, source.dimensions
    open_space = Domain.open(dimensions)
    strengths, frame = np.linalg.eigh(_correlation(source))
    if strengths[0] < 1e-10:  # Points on a line have no covariance to sphere by.
        return np.diag(select(source, "isj", open_space).value ** 2)
    scales = survey.spread if dimensions == 1 else survey.deviation
    root = scales[:, None] * (frame * np.sqrt(strengths)) @ frame.T
    centre, inverse = survey.quantiles([0.5])[0], np.linalg.inv(root).T

    def sphere(points: Array) -> Array:
        wide = cast(points, widest_float(points))  # NumPy is slow to broadcast along short rows.
        offsets = [wide[:, axis] - middle for axis, middle in enumerate(centre.tolist())]
        return namespace(points).stack(offsets, axis=1) @ move_like(inverse, points)

    sphered = source.mapped(sphere, dimensions)
    sphered.survey = replace(sphered.survey, grain=0.0)
    if dimensions > 3:
        return root * select(sphered, "sj", open_space).value ** 2 @ root.T
    lengths = np.minimum(2 * _first_lengths(sphered), _MAX_LENGTH[dimensions])
    spectrum = spectrum_of(
        _binned(sphered, sphered.box, lengths, open_space), open_space, sphered.survey, _room(sphered)
    )
    matrix = root @ criteria.two_stage_plugin(spectrum) @ root.T
    return (matrix + matrix.T) / 2
