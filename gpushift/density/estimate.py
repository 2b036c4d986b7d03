"""`kde`: the user's arguments, and the steps from data to a `Density`."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpushift.backend.arrays import needs_gradient
from gpushift.backend.dispatch import accepts_dask
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import as_bandwidth
from gpushift.core.kernels import as_kernel
from gpushift.core.values import as_array, as_choice, as_number
from gpushift.density.adaptive import pilot_factors
from gpushift.density.domain import as_domain
from gpushift.density.grid import COARSEST, Grid, as_shape, bins_before_box, choose_grid, grid_on, lattice_for
from gpushift.density.mixture import Mixture
from gpushift.density.result import Density
from gpushift.density.selectors import bandwidth_value, check_scale, select
from gpushift.density.smoothing import smooth_checked
from gpushift.density.source import Bins, Source, as_source
from gpushift.density.summary import snapshot
from gpushift.density.surface import Surface

_MIN_ROWS_TO_REUSE_BINS = 50_000
_NODES_PER_BANDWIDTH = 16


@accepts_dask
def kde(
    points: Any,
    bandwidth: Any = "auto",
    *,
    weights: Any = None,
    kernel: str = "gaussian",
    shape: Any = None,
    bounds: Any = None,
    boundary: Any = None,
    method: str = "auto",
    adaptive: bool | float = False,
) -> Density:
    """Estimate the density of points in any number of dimensions.

    Parameters
    ----------
    points
        Shape (n, d), or (n,) in one dimension. The result does not refer to this array, which may be reused.
    bandwidth
        h in K((x − X) / h): a Gaussian's standard deviation, or a compact kernel's radius. A number, one for
        each axis, a matrix (a Gaussian's covariance), or the name of a method of `select_bandwidth`.
    weights
        One for each point. Only their ratios matter.
    kernel
        ``"gaussian"``, ``"epanechnikov"``, ``"biweight"``, ``"triweight"``, ``"triangular"``, ``"uniform"``,
        ``"cosine"`` or ``"exponential"``. All are radial.
    shape
        The number of nodes, for all axes or for each. The default resolves the bandwidth.
    bounds
        The first and last node of each axis as (low, high). An end that is None is fitted to the data without
        its strays. Points beyond the bounds still count.
    boundary
        None, ``"reflect"`` or ``"periodic"``, for all axes or for each. The given bounds become walls, and
        points beyond them are mirrored or wrapped inside. With no bounds, walls reflect at the data's ends.
    method
        ``"fft"`` bins the points and convolves, ``"box"`` approximates a Gaussian by iterated boxes, and
        ``"exact"`` sums every kernel. ``"auto"`` is exact for few points or over three dimensions.
    adaptive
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
    source = as_source(points if isinstance(points, np.ma.MaskedArray) else given, weights, tracked)
    source.is_borrowed = True
    source = source if source.is_large else source.copied()
    options = {"kernel": kernel, "shape": shape, "bounds": bounds, "boundary": boundary, "method": method}
    like = source.points if needs_gradient(weights) or tracked is not None else given
    return estimate(source, bandwidth, like, flat=given.ndim == 1, adaptive=adaptive, **options)


def estimate(
    source: Source,
    bandwidth: Any,
    like: Array,
    *,
    kernel: str,
    shape: Any,
    bounds: Any,
    boundary: Any,
    method: str,
    adaptive: bool | float,
    flat: bool,
) -> Density:
    """`kde` for any source. Results come back on the device of `like`, and in its precision."""
    dimensions = source.dimensions
    chosen_kernel, shape = as_kernel(kernel), as_shape(shape, dimensions)
    as_choice(method, "method", ("auto", "fft", "box", "exact"))
    sensitivity = (
        0.5 * bool(adaptive)
        if isinstance(adaptive, bool | np.bool_)
        else as_number(adaptive, "adaptive", 0, 1)
    )
    source, domain = source.within(as_domain(bounds, boundary, dimensions))
    bins = None
    if isinstance(bandwidth, str):
        selection = select(source, bandwidth, domain)
        # Selectors assume a fixed bandwidth. An adaptive one has less bias, and does best when wider.
        widened = selection.value * (1 + sensitivity) ** selection.value.ndim
        bandwidth, bins = bandwidth_value(widened, kernel), selection.bins
    mixture_type = source.mixture_type or Mixture
    mixture = mixture_type(source, domain, chosen_kernel, as_bandwidth(bandwidth, dimensions))
    check_scale(mixture.bandwidth.scales, "the bandwidth")
    if method == "box":
        _check_boxes(mixture)
    if sensitivity:
        mixture = replace(mixture, factors=pilot_factors(mixture, sensitivity))

    is_plain = bounds is None and not (domain.has_walls or sensitivity or method == "exact")
    grid, bins = _grid_and_bins(mixture, shape, bins) if is_plain else (choose_grid(mixture, shape), None)
    surface = Surface(mixture, grid, method)
    is_binned_once = surface.method != "exact" and not sensitivity and dimensions <= 3
    if bins is None and is_binned_once and source.is_borrowed:  # The bins will stand for the data too.
        bins = source.bins(lattice_for(grid, mixture, refine=method != "box"))
    if bins is not None:
        surface.values = smooth_checked(bins, mixture, grid, surface.method, source.total)
    if source.is_borrowed:
        surface.mixture = replace(mixture, source=snapshot(mixture, bins))
    density = Density(surface, like, flat)
    if dimensions <= 3 or shape is not None:
        density.values  # noqa: B018 (errors and warnings belong to this call)
    else:
        source.check()
    return density


def _check_boxes(mixture: Mixture) -> None:
    if not (mixture.is_product and mixture.dimensions <= 3):
        raise ValueError(
            "method='box' needs the Gaussian kernel, no tilt in the bandwidth and at most 3 dimensions"
        )
    if needs_gradient(mixture.bandwidth.root):
        raise ValueError("method='box' has no gradient for the bandwidth: use 'fft' or 'exact'")


def _grid_and_bins(
    mixture: Mixture, shape: tuple[int, ...] | None, bins: Bins | None
) -> tuple[Grid, Bins | None]:
    """The grid, and bins that will do for it if that saves a pass. `bins` are the selector's."""
    source, grid = mixture.source, None
    if source.count < _MIN_ROWS_TO_REUSE_BINS or not mixture.kernel.is_gaussian:
        return choose_grid(mixture, shape), None
    if bins is not None and shape is None:
        grid = grid_on(bins.lattice, mixture)
    elif bins is None and mixture.dimensions == 1 and "box" not in vars(source):
        bins = bins_before_box(source, lambda width: width / mixture.widths[0] * _NODES_PER_BANDWIDTH)
        grid = choose_grid(mixture, shape)
        grid = grid if grid.resolution(mixture) >= COARSEST else None
    if grid is not None and bins is not None:
        reaching = (
            source.extent(grid.low - mixture.reach, grid.high + mixture.reach) if bins.missed else source.box
        )
        if np.array_equal(reaching, source.box):
            return grid, bins
    return choose_grid(mixture, shape), None
