"""`kde`: the user's arguments, and the steps from data to a `Density`."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from gpushift.backend.arrays import needs_gradient
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import BandwidthLike, as_bandwidth
from gpushift.core.kernels import KernelName, RadialKernel, as_kernel
from gpushift.core.values import as_array, as_choice, as_number
from gpushift.density import sphere
from gpushift.density.adaptive import DEFAULT_SENSITIVITY, estimate_factors
from gpushift.density.binned import BinnedData, compress
from gpushift.density.dataset import Bins, Dataset, as_dataset
from gpushift.density.domain import BoundaryLike, BoundsLike, Domain, as_domain
from gpushift.density.grid import (
    MAX_GRID_AXES,
    Grid,
    ShapeLike,
    as_shape,
    choose_box,
    choose_grid,
    choose_grid_on,
)
from gpushift.density.grid_density import GridDensity
from gpushift.density.lazy_mixture import LazyMixture
from gpushift.density.mixture import Mixture
from gpushift.density.result import Density
from gpushift.density.selectors.coordinates import choose_transform
from gpushift.density.selectors.select import (
    SelectorName,
    check_scale,
    convert_to_kernel,
    select,
    select_default,
)
from gpushift.density.transform import AxisTransform, TransformLike, as_requests
from gpushift.density.transformed import TransformedDensity, choose_nodes

KdeMethod = Literal["auto", "fft", "box", "exact"]
KdeMetric = Literal["euclidean", "haversine"]

_MIN_ROWS_TO_REUSE_BINS = 50_000  # Fewer are quick to bin again, and more finely.


class _Settings(NamedTuple):
    bandwidth: BandwidthLike | SelectorName
    kernel: RadialKernel
    method: str
    sensitivity: float
    is_borrowed: bool

    @property
    def is_automatic(self) -> bool:
        return isinstance(self.bandwidth, str) and self.bandwidth == "auto"

    def convert(self, selected: np.ndarray) -> float | np.ndarray:
        """From a selector's fixed Gaussian. An adaptive kernel has less bias, and does best when wider."""
        return convert_to_kernel(selected * (1 + self.sensitivity) ** selected.ndim, self.kernel.name)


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
    transform: TransformLike | Literal["default"] = "default",
    metric: KdeMetric = "euclidean",
) -> Density:
    """Estimate the density of points in any number of dimensions.

    With no bandwidth, the estimate adapts to skew, heavy tails, hard edges and tilt. It is made in
    coordinates that are chosen by held-out likelihood, and reported in the data's own.

    Parameters
    ----------
    points : array_like of shape (n, d) or (n,)
        The result does not refer to this array, which may be reused.
    bandwidth : float, array_like of shape (d,) or (d, d), or str
        h in K((x − X) / h): a Gaussian's standard deviation, or a compact kernel's radius. A number, one for
        each axis, a matrix (a Gaussian's covariance), or the name of a method of `select_bandwidth`.
    weights : array_like of shape (n,), optional
        Whole numbers are counts, and give the result of the repeated rows. Others count by their ratios.
    kernel : str
        ``"gaussian"``, ``"epanechnikov"``, ``"biweight"``, ``"triweight"``, ``"triangular"``, ``"uniform"``,
        ``"cosine"`` or ``"exponential"``. All are radial.
    shape : int or sequence of int, optional
        The number of nodes, for all axes or for each, evenly spaced. By default they resolve the kernel,
        and so are uneven along a transformed axis.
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
    transform : {"auto", "log", "asinh", None} or sequence of them
        For all axes or for each, the coordinate in which kernels are placed and the bandwidth is measured.
        ``"auto"`` also finds edges. It is the default unless a bandwidth is given or a method named, which
        means None. The `transform` of a `Density` may be passed too.
    metric : {"euclidean", "haversine"}
        ``"haversine"`` takes (latitude, longitude) and a bandwidth in radians, and gives a density per
        steradian.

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
        transform=transform,
        metric=metric,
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
    transform: TransformLike | Literal["default"],
    metric: str,
    is_flat: bool,
    is_borrowed: bool = False,
) -> Density:
    """`kde` for any dataset. Results come back on the device of `like`, and in its precision.

    `is_flat` says that the points had shape (n,), and `is_borrowed` that the result must not keep them.
    """
    dimensions = data.dimensions
    shape, domain = as_shape(shape, dimensions), as_domain(bounds, boundary, dimensions)
    as_choice(method, "method", get_args(KdeMethod))
    settings = _Settings(bandwidth, as_kernel(kernel), method, _as_sensitivity(adaptive), is_borrowed)
    is_default = isinstance(transform, str) and transform == "default"
    if as_choice(metric, "metric", get_args(KdeMetric)) == "haversine":
        if (
            domain.has_boundary
            or settings.sensitivity
            or method == "box"
            or not (is_default or transform is None)
        ):
            raise ValueError(
                "metric='haversine' goes with none of boundary, adaptive, transform and method='box'"
            )
        estimate = TransformedDensity(_estimate_on_sphere(data, domain, shape, settings))
    elif transform is None or (is_default and not settings.is_automatic):
        estimate = TransformedDensity(_estimate(*data.restrict_to(domain), shape, settings, is_default=False))
    else:
        requests = as_requests("auto" if is_default else transform, dimensions)  # type: ignore[arg-type]
        estimate = _estimate_transformed(*data.restrict_to(domain), shape, settings, requests)
    density = Density(estimate, like, is_flat, isinstance(bandwidth, str))
    if shape is not None or (dimensions <= MAX_GRID_AXES and estimate.transform.shear is None):
        density.values  # noqa: B018 (errors and warnings belong to this call)
    elif dimensions <= MAX_GRID_AXES:
        estimate.inner.values  # noqa: B018
    else:
        data.source.check()
    return density


def _estimate_transformed(
    data: Dataset,
    domain: Domain,
    shape: tuple[int, ...] | None,
    settings: _Settings,
    requests: list[AxisTransform | str],
) -> TransformedDensity:
    points = data.as_points() if isinstance(data, BinnedData) else data
    transform, width = choose_transform(points, domain, requests, may_shear=settings.is_automatic)
    if width and settings.is_automatic:
        settings = settings._replace(bandwidth=settings.convert(np.array([width])))
    if transform.is_identity:
        return TransformedDensity(_estimate(data, domain, shape, settings, is_default=True))
    inner = _estimate(
        transform.map_data(points), transform.map_domain(domain), None, settings, is_default=True
    )
    nodes = choose_nodes(inner, transform, points.span, domain, shape)
    return TransformedDensity(inner, transform, nodes, (domain.low, domain.high))


def _estimate(
    data: Dataset, domain: Domain, shape: tuple[int, ...] | None, settings: _Settings, is_default: bool
) -> GridDensity:
    """For data within the boundaries. A default estimate's bandwidth also suits its sparse parts."""
    bandwidth, kernel, method, sensitivity, _ = settings
    bins = None
    if isinstance(bandwidth, str):
        is_default &= settings.is_automatic
        value, bins = select_default(data, domain) if is_default else select(data, bandwidth, domain)
        bandwidth = settings.convert(value)
    mixture_type = LazyMixture if data.is_lazy else Mixture
    mixture = mixture_type(data, domain, kernel, as_bandwidth(bandwidth, data.dimensions))
    check_scale(mixture.bandwidth.scales, "the bandwidth")
    if method == "box":
        _check_box_method(mixture)
    if sensitivity:
        mixture = replace(mixture, factors=estimate_factors(mixture, sensitivity))
    may_reuse = bins is not None and shape is None and not (sensitivity or method == "exact")
    if not (may_reuse and bins is not None and (grid := _choose_grid_for(bins, mixture))):
        grid, bins = choose_grid(mixture, shape), None
    return _fill(GridDensity(mixture, grid, method), bins, settings.is_borrowed)


def _estimate_on_sphere(
    data: Dataset, bounds: Domain, shape: tuple[int, ...] | None, settings: _Settings
) -> GridDensity:
    (data, domain), bandwidth = sphere.place_on_sphere(data, bounds), settings.bandwidth
    if isinstance(bandwidth, str):
        flat, plane = sphere.flatten(data), Domain.unbounded(2)
        value = (
            select_default(flat, plane) if settings.is_automatic else select(flat, bandwidth, plane)
        ).value
        width = np.prod(value) ** (1 / 2) if value.ndim == 1 else np.linalg.det(value) ** (1 / 4)
        bandwidth = min(width * settings.kernel.gaussian_equivalent(2), math.pi)
    mixture_type = sphere.LazySphereMixture if data.is_lazy else sphere.SphereMixture
    mixture = mixture_type(data, domain, settings.kernel, sphere.as_angle(as_bandwidth(bandwidth, 2), data))
    check_scale(mixture.bandwidth.scales, "the bandwidth")
    grid = sphere.choose_sphere_grid(mixture, bounds, shape)
    return _fill(sphere.SphereDensity(mixture, grid, settings.method), None, settings.is_borrowed)


def _fill(estimate: GridDensity, bins: Bins | None, is_borrowed: bool) -> GridDensity:
    """Take the values from the bins, and let those stand for data that must not be kept."""
    if bins is None and is_borrowed:
        bins = estimate.bin_once()
    if bins is not None:
        estimate.values = estimate.convolve(bins)
    if is_borrowed:
        estimate.mixture = replace(estimate.mixture, data=compress(estimate.mixture, bins))
    return estimate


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
    data, domain = mixture.data, mixture.domain
    if (
        data.count < _MIN_ROWS_TO_REUSE_BINS
        or not mixture.kernel.is_gaussian
        or choose_box(mixture) is not data.box
    ):
        return None
    if not np.array_equal((domain.low, domain.high), (domain.support.low, domain.support.high)):
        return None
    grid = choose_grid_on(bins.lattice, mixture)
    if grid is None or not bins.missed:
        return grid
    within_reach = data.extent(grid.low - mixture.reach, grid.high + mixture.reach)
    return grid if np.array_equal(within_reach, data.box) else None
