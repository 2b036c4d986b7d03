"""Writing polygons and their attributes as a GeoPackage."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyogrio.errors
import pyogrio.raw
import shapely

from gpushift.io.files import PathLike, translate_errors

_RESERVED = ("fid", "geom", "geometry")  # The file's own columns, and GeoPandas's.


def write_polygons(
    path: PathLike, polygons: np.ndarray, columns: Iterable[tuple[str, Any]], crs: Any
) -> None:
    """One layer, named after the file. SQLite ignores letter case, so a name that repeats gets a number."""
    fields: dict[str, Any] = {}
    for name, values in columns:
        taken = {*_RESERVED, *map(str.casefold, fields)}
        numbered = (f"{name} {number}" if number > 1 else name for number in range(1, len(taken) + 2))
        fields[next(new for new in numbered if new.casefold() not in taken)] = np.ascontiguousarray(values)
    is_multi = bool((shapely.get_num_geometries(polygons) > 1).any())
    errors = pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError
    with translate_errors(path, "cannot be written", *errors), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        pyogrio.raw.write(
            str(path),
            shapely.to_wkb(polygons),
            list(fields.values()),
            list(fields),
            driver="GPKG",
            geometry_type="MultiPolygon" if is_multi else "Polygon",
            promote_to_multi=is_multi,
            crs=crs.to_wkt() if crs else None,
            dataset_options={"VERSION": "1.2"},  # GDAL before 3.7 warns about later ones.
        )
