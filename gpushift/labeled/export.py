"""A density's grid as a DataArray or a data frame."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.labeled.columns import Column, Columns


def to_xarray(density: Any) -> Any:
    import xarray as xr

    columns, axes, values = _read_grid(density)
    attrs = {"kernel": density.kernel, "mass_outside": density.mass_outside}
    return xr.DataArray(values, list(zip(columns.titles, axes, strict=True)), name="density", attrs=attrs)


def to_frame(density: Any) -> Any:
    columns, axes, values = _read_grid(density)
    return columns.make_frame(
        [mesh.ravel() for mesh in np.meshgrid(*axes, indexing="ij")], density=values.ravel()
    )


def _read_grid(density: Any) -> tuple[Columns, list[np.ndarray], np.ndarray]:
    columns = density._labeling or Columns((Column(None),) * density.ndim, None)
    return columns, [*map(to_host, density.axes)], to_host(density.values)  # synchronize
