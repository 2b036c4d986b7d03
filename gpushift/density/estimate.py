"""`kde`: the user's arguments, and the steps from data to a `Density`."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from gpushift.backend.arrays import needs_gradient
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import BandwidthLike, as_bandwidth
from gpushift.core.kernels import KernelName, as_kernel
from gpushift.core.values import as_array, as_choice, as_number
from gpushift.density.adaptive import DEFAULT_SENSITIVITY, estimate_factors
from gpushift.density.binned import compress
from gpushift.density.convolution import convolve_or_rebin
from gpushift.density.dataset import Bins, Dataset, as_dataset
from gpushift.density.domain import BoundaryLike, BoundsLike, as_domain
from gpushift.density.grid import MAX_GRID_AXES, Grid, ShapeLike, as_shape, choose_grid, choose_grid_on
from gpushift.density.grid_density import GridDensity
from gpushift.density.lazy_mixture import LazyMixture
from gpushift.density.mixture import Mixture
from gpushift.density.result import Density
from gpushift.density.selectors.select import SelectorName, check_scale, convert_to_kernel, select

KdeMethod = Literal["auto", "fft", "box", "exact"]

_MIN_ROWS_TO_REUSE_BINS = 50_000  # Fewer are quick to bin again, and more finely.


@entry_point
def kde(
    points: Array,
    bandwidth: BandwidthLike | SelectorName = "auto",
    *,
    weights: Array | None = None,
    kernel: KernelName = "gaussian",
    shape: ShapeLike = None,
    bounds: BoundsLike = None,
    boundary: BoundaryLike = None,
    method: KdeMethod = "auto",
    adaptive: bool | float = False,
) -> Density:
    """Estimate the density of points in any number of dimensions.

    Parameters
    ----------
    points : array_like of shape (n, d) or (n,)
        The result does not refer to this array, which may be reused.
    bandwidth : float, array_like of shape (d,) or (d, d), or str
        h in K((x − X) / h): a Gaussian's standard deviation, or a compact kernel's radius. A number, one for
        each axis, a matrix (a Gaussian's covariance), or the name of a method of `select_bandwidth`.
    weights : array_like of shape (n,), optional
        Only their ratios matter.
    kernel : str
        ``"gaussian"``, ``"epanechnikov"``, ``"biweight"``, ``"triweight"``, ``"triangular"``, ``"uniform"``,
        ``"cosine"`` or ``"exponential"``. All are radial.
    shape : int or sequence of int, optional
        The number of nodes, for all axes or for each. The default resolves the bandwidth.
    bounds : (low, high) or sequence of them, optional
        The first and last node, for all axes or for each. An end that is None is fitted to the data without
        its outliers. Points beyond the bounds still count.
    boundary : {"reflect", "periodic"} or sequence of them, optional
        The boundary condition at the given bounds, for all axes or for each. Points beyond them are mirrored
        or wrapped inside. With no bounds, ``"reflect"`` applies at the data's ends.
    method : {"auto", "fft", "box", "exact"}
        ``"fft"`` bins the points and convolves, ``"box"`` approximates a Gaussian by iterated boxes, and
        ``"exact"`` sums every kernel. ``"auto"`` is exact for few points or over three dimensions.
    adaptive : bool or float
        Widen the kernels where points are sparse, by a pilot density to the power −½, or to minus a number.

    Returns
    -------
    Density
        On the points' device. Under torch, gradients reach the points, the weights and the bandwidth.

    Examples
    --------
    >>> import numpy as np
    >>> import gpushift as gs
    >>> points = np.random.default_rng(0).normal([3, -1], 1, (100_000, 2))
    >>> density = gs.kde(points, 0.5, shape=(200, 100))
    >>> density.values.shape
    (200, 100)
    >>> density.modes()[0].round(1).tolist()
    [3.0, -1.0]
    """
    given = as_array(points, "points")
    if given.ndim == 3:
        raise ValueError(
            f"points must have shape (n, d), not {tuple(given.shape)}: for many sets, use kde_batch"
        )
    tracked = next(
        filter(needs_gradient, bandwidth if isinstance(bandwidth, list | tuple) else [bandwidth]), None
    )
    data = as_dataset(points if isinstance(points, np.ma.MaskedArray) else given, weights, tracked)
    return estimate_density(
        data if data.is_large else data.copy(),
        bandwidth,
        data.like if needs_gradient(weights) or tracked is not None else given,
        kernel=kernel,
        shape=shape,
        bounds=bounds,
        boundary=boundary,
        method=method,
        adaptive=adaptive,
        is_flat=given.ndim == 1,
        is_borrowed=data.is_large,
    )


def estimate_density(
    data: Dataset,
    bandwidth: BandwidthLike | SelectorName,
    like: Array,
    *,
    kernel: str,
    shape: ShapeLike,
    bounds: BoundsLike,
    boundary: object,
    method: str,
    adaptive: bool | float,
    is_flat: bool,
    is_borrowed: bool = False,
) -> Density:
    """`kde` for any dataset. Results come back on the device of `like`, and in its precision.

    `is_flat` says that the points had shape (n,), and `is_borrowed` that the result must not keep them.
    """
    dimensions = data.dimensions
    radial_kernel, shape = as_kernel(kernel), as_shape(shape, dimensions)
    as_choice(method, "method", get_args(KdeMethod))
    sensitivity = _as_sensitivity(adaptive)
    data, domain = data.restrict_to(as_domain(bounds, boundary, dimensions))
    bins = None
    if isinstance(bandwidth, str):
        selection = select(data, bandwidth, domain)
        # Selectors assume a fixed bandwidth. An adaptive one has less bias, and does best when wider.
        widened = selection.value * (1 + sensitivity) ** selection.value.ndim
        bandwidth, bins = convert_to_kernel(widened, kernel), selection.bins
    mixture_type = LazyMixture if data.is_lazy else Mixture
    mixture = mixture_type(data, domain, radial_kernel, as_bandwidth(bandwidth, dimensions))
    check_scale(mixture.bandwidth.scales, "the bandwidth")
    if method == "box":
        _check_box_method(mixture)
    if sensitivity:
        mixture = replace(mixture, factors=estimate_factors(mixture, sensitivity))

    may_reuse = (
        shape is None and bounds is None and not (domain.has_boundary or sensitivity or method == "exact")
    )
    if not (may_reuse and bins is not None and (grid := _choose_grid_for(bins, mixture))):
        grid, bins = choose_grid(mixture, shape), None
    estimate = GridDensity(mixture, grid, method)
    if bins is None and is_borrowed:  # These bins give the values, and then stand for the data.
        bins = estimate.bin_once()
    if bins is not None:
        estimate.values = convolve_or_rebin(bins, mixture, grid, estimate.method, data.total_weight)
    if is_borrowed:
        estimate.mixture = replace(mixture, data=compress(mixture, bins))
    density = Density(estimate, like, is_flat)
    if dimensions <= MAX_GRID_AXES or shape is not None:
        density.values  # noqa: B018 (errors and warnings belong to this call)
    else:
        data.source.check()
    return density


def _as_sensitivity(adaptive: bool | float) -> float:
    if isinstance(adaptive, bool | np.bool_):
        return DEFAULT_SENSITIVITY * bool(adaptive)
    return as_number(adaptive, "adaptive", 0, 1)


def _check_box_method(mixture: Mixture) -> None:
    if not (mixture.is_separable and mixture.dimensions <= MAX_GRID_AXES):
        raise ValueError(
            "method='box' needs the Gaussian kernel, a diagonal bandwidth and at most 3 dimensions"
        )
    if needs_gradient(mixture.bandwidth.root):
        raise ValueError("method='box' has no gradient for the bandwidth: use 'fft' or 'exact'")


def _choose_grid_for(bins: Bins, mixture: Mixture) -> Grid | None:
    """A grid for which the selector's bins will do, which saves a pass, or None."""
    data = mixture.data
    if data.count < _MIN_ROWS_TO_REUSE_BINS or not mixture.kernel.is_gaussian:
        return None
    grid = choose_grid_on(bins.lattice, mixture)
    if grid is None or not bins.missed:
        return grid
    within_reach = data.extent(grid.low - mixture.reach, grid.high + mixture.reach)
    return grid if np.array_equal(within_reach, data.box) else None
