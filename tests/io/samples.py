"""The sample files, and helpers that make more."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import rasterio

DATA = Path(__file__).with_name("data")
GEO = {"crs": rasterio.CRS.from_epsg(32633), "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 54e5)}


def geotiff(path, pixels, driver="GTiff", **options):
    height, width, count = pixels.shape
    with rasterio.open(path, "w", driver, width, height, count, dtype=pixels.dtype, **GEO | options) as out:
        out.write(np.moveaxis(pixels, -1, 0))
    return path


def cut(path, fraction):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    return path


@contextmanager
def file_size_limit(size):
    """Writes past this size fall short and then fail, as on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
