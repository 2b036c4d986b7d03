"""The parts of a stored density or accumulator. `gpushift.storage.state` has the rules."""

from dataclasses import asdict

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    move_like,
    namespace,
    widest_float,
    working_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import Bandwidth
from gpushift.core.kernels import make_kernel
from gpushift.core.source import ArraySource
from gpushift.density.binned import BinnedData, BinnedSample
from gpushift.density.dataset import Dataset
from gpushift.density.domain import Domain
from gpushift.density.grid import Grid
from gpushift.density.mixture import Mixture
from gpushift.density.sphere import SphereMixture
from gpushift.density.subsample import Subsample
from gpushift.density.transform import AxisTransform, Transform
from gpushift.ops.binning import Lattice
from gpushift.ops.transform import Shear
from gpushift.storage.state import State


def precision_to_state(like: Array) -> str:
    return "float32" if working_float(like) == namespace(like).float32 else "float64"


def precision_from_state(precision: str, like: Array) -> Array:
    """An empty array of that type, where `like` is."""
    return zeros((0,), namespace(like).float32 if precision == "float32" else widest_float(like), like)


def place_wide(array: np.ndarray | None, like: Array) -> Array:
    """A stored array, or None, in the widest float and where the work on `like` is done."""
    return (
        None if array is None else cast(moved := move_like(array, as_numpy_view(like)), widest_float(moved))
    )


def grid_to_state(grid: Grid) -> State:
    return {"low": grid.low, "high": grid.high, "shape": grid.shape}


def grid_from_state(state: State) -> Grid:
    return Grid(state["low"], state["high"], tuple(state["shape"]))


def transform_to_state(transform: Transform) -> State:
    shear = transform.shear and {name: np.array(part) for name, part in transform.shear._asdict().items()}
    return {"axes": [asdict(axis) for axis in transform.axes], "shear": shear}


def transform_from_state(state: State) -> Transform:
    shear = state["shear"]
    shear = shear and Shear(tuple(map(tuple, shear["slopes"].tolist())), tuple(shear["origin"].tolist()))
    return Transform(tuple(AxisTransform(**axis) for axis in state["axes"]), shear)


def binned_to_state(sample: BinnedSample) -> State:
    subsample = sample.subsample
    return {
        "counts": sample.counts,
        "origin": sample.lattice.origin,
        "step": sample.lattice.step,
        "outliers": sample.outliers,
        "n_rows": sample.n_rows,
        "total_weight": subsample.total_weight,
        "weight_norm": subsample.weight_norm,
        "subsample_rows": subsample.rows,
        "subsample_weights": subsample.weights,
    }


def binned_from_state(state: State, like: Array) -> BinnedSample:
    return BinnedSample(
        place_wide(state["counts"], like),
        Lattice(tuple(state["origin"]), tuple(state["step"]), state["counts"].shape),
        place_wide(state["outliers"], like),
        Subsample(
            state["subsample_rows"], state["subsample_weights"], state["total_weight"], state["weight_norm"]
        ),
        state["n_rows"],
    )


def mixture_to_state(mixture: Mixture) -> State:
    """Of a mixture whose data is in memory."""
    data, domain, (kernel, dropped_axes) = mixture.data, mixture.domain, mixture.kernel.origin
    points: State
    if isinstance(data, BinnedData):
        points = {"bins": binned_to_state(data.sample), "axes": data.axes}
    else:
        assert isinstance(data.source, ArraySource)
        points = dict(zip(("points", "weights"), data.source.read(), strict=True))
        points["pooled_size"] = data.pooled_size
    return {
        **points,
        "domain": {"low": domain.low, "high": domain.high, "boundary": domain.conditions},
        "metric": mixture.metric,
        "kernel": kernel,
        "dropped_axes": dropped_axes,
        "bandwidth": mixture.bandwidth.value,
        "bandwidth_root": mixture.bandwidth.root,
        "factors": mixture.factors,
    }


def mixture_from_state(state: State, like: Array) -> Mixture:
    domain = Domain(state["domain"]["low"], state["domain"]["high"], tuple(state["domain"]["boundary"]))
    data: Dataset
    if "bins" in state:
        data = BinnedData(binned_from_state(state["bins"], like)).marginal(state["axes"])
    else:
        points = move_like(state["points"], as_numpy_view(like))
        weights = None if state["weights"] is None else move_like(state["weights"], points)
        data = Dataset(ArraySource(points, weights), state["pooled_size"])
        if domain.has_boundary:  # Stored points may lie beyond it.
            data = data.transform(domain.map_inside, data.dimensions)
    return (SphereMixture if state["metric"] == "haversine" else Mixture)(
        data,
        domain,
        make_kernel(state["kernel"], state["dropped_axes"]),
        Bandwidth(state["bandwidth"], state["bandwidth_root"]),
        place_wide(state["factors"], like),
    )
