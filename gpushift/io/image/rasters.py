"""Reading a raster's pixels and metadata through GDAL."""

import base64
import math
import re
import warnings
from contextlib import ExitStack
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from gpushift.io.files import FileError, PathLike
from gpushift.io.image.gdal import open_checked
from gpushift.io.image.model import Image, check_size, from_stack, name_bands

ALPHA_TAG = "ALPHA_IS_TRANSPARENCY"  # Written with an image, so that it is read back without a test.

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_CMYK = (ColorInterp.cyan, ColorInterp.magenta, ColorInterp.yellow, ColorInterp.black)
_DPI_PER_UNIT = {"2": 1.0, "3": 2.54}  # TIFF's codes for inches and centimetres.
_ALPHA_SAMPLE_ROWS = 16
# These describe the old pixels or the old file's structure.
_STALE_TAGS = re.compile(
    f"STATISTICS_|OVR_|NETCDF_|_FillValue|scale_factor|add_offset|{ALPHA_TAG}"
    "|TIFFTAG_(?:[XY]?RESOLUTION|SOFTWARE|M..SAMPLEVALUE)"
)


class Raster:
    """One page of an open dataset, with its bands as colours."""

    def __init__(self, path: PathLike, dataset: DatasetReader) -> None:
        if any("complex" in dtype for dtype in dataset.dtypes):
            raise FileError(path, "holds complex numbers: save their magnitude first")
        self.path, self.dataset = path, dataset
        self._roles, self._structure = dataset.colorinterp, dataset.tags(ns="IMAGE_STRUCTURE")
        self._dtype = np.result_type(*dataset.dtypes)
        # Red, green and blue in that order, and transparency last.
        self._order = list(range(dataset.count))
        if set(self._roles) - {ColorInterp.alpha} == set(_RGB):
            self._order.sort(key=lambda band: self._roles[band].value)
        self._order.sort(key=lambda band: self._roles[band] == ColorInterp.alpha)
        empty, self._tagged_alpha = self._convert_colors(np.empty((0, 0, dataset.count), self._dtype))
        self.dtype, self.bands = empty.dtype, empty.shape[-1]
        self._is_converted = self.bands != dataset.count or self._roles[0] == ColorInterp.palette

    def read(self, window: Window | None = None, out: np.ndarray | None = None) -> np.ndarray:
        """(H, W, bands), in `out` if that is given."""
        shape = (
            *(self.dataset.shape if window is None else (window.height, window.width)),
            self.dataset.count,
        )
        page = out if out is not None and not self._is_converted else np.empty(shape, self._dtype)
        planes, indexes = np.moveaxis(page, -1, 0), [band + 1 for band in self._order]
        if len(set(self.dataset.dtypes)) == 1:
            self.dataset.read(indexes, out=planes, window=window)
        else:
            for index, plane in zip(indexes, planes, strict=True):
                plane[...] = self.dataset.read(index, window=window)
        colors = self._convert_colors(page)[0]
        if out is not None and colors is not out:
            out[...] = colors
        return colors

    def _convert_colors(self, page: np.ndarray) -> tuple[np.ndarray, bool]:
        """Palette entries and inks as colours, and whether the last band is tagged as transparency."""
        roles = self._roles
        has_alpha = ColorInterp.alpha in roles and len(roles) > 1
        if self._structure.get("MINISWHITE") == "YES" and page.dtype.kind == "u" and page.itemsize > 1:
            return ~page, has_alpha
        if roles == (ColorInterp.palette,):
            entries = self.dataset.colormap(1)
            palette = np.array([entries[index] for index in range(len(entries))], np.uint8)
            has_alpha = bool((palette[:, 3] < 255).any())
            is_gray = bool((palette[:, :3] == palette[:, :1]).all())
            bands = ([0] if is_gray else [0, 1, 2]) + ([3] if has_alpha else [])
            return palette[:, bands].take(page[..., 0], axis=0, mode="clip"), has_alpha
        if self._structure.get("SOURCE_COLOR_SPACE") in ("CMYK", "CIELAB") and has_alpha:
            return page[..., :3], False  # GDAL has converted them, and added an opaque band.
        if roles[:4] == _CMYK and page.dtype.kind == "u":
            paper = 1 - page[..., 3:4] / np.float32(np.iinfo(page.dtype).max)
            colors = np.rint(~page[..., :3] * paper).astype(page.dtype)
            return np.concatenate([colors, page[..., 4:]], axis=-1), has_alpha
        return page, has_alpha

    @property
    def has_mask(self) -> bool:
        """Whether missing pixels are marked other than by transparency or by one value for all bands."""
        return self.dataset.mask_flag_enums[0] == [MaskFlags.per_dataset] or self._has_mixed_nodata

    @property
    def _has_mixed_nodata(self) -> bool:
        return len(set(map(str, self.dataset.nodatavals))) > 1

    def read_mask(self, window: Window | None = None) -> np.ndarray:
        return self.dataset.read_masks(None if self._has_mixed_nodata else [1], window=window).all(axis=0)

    def describe(self, alpha: bool | None) -> dict[str, Any]:
        """The attributes of an `Image`, other than its pixels and its mask."""
        dataset, tags, geo = self.dataset, self.dataset.tags(), get_map_coordinates(self.dataset)
        if alpha is None:
            alpha = self._tagged_alpha and (not geo or ALPHA_TAG in tags or self._looks_like_alpha())
        details: dict[str, Any] = {"geo": geo, "has_alpha": alpha and self.bands > 1}
        if self._roles[0] != ColorInterp.palette and not self._has_mixed_nodata:
            details["nodata"] = dataset.nodata
        profile = dataset.get_tag_item("SOURCE_ICC_PROFILE", "COLOR_PROFILE")
        if profile and self.bands >= dataset.count and "SOURCE_COLOR_SPACE" not in self._structure:
            details["icc_profile"] = base64.b64decode(profile)
        if factor := _DPI_PER_UNIT.get(tags.get("TIFFTAG_RESOLUTIONUNIT", "2")[:1]):
            dpi = tuple(float(tags.get(f"TIFFTAG_{axis}RESOLUTION", 0)) * factor for axis in "XY")
            details["dpi"] = dpi if min(dpi) > 0 else None

        bands = [] if self._is_converted else self._order[: self.bands - details["has_alpha"]]
        details["metadata"] = {
            "files": dataset.files if dataset.driver == "VRT" else [dataset.name],
            "tags": _drop_stale(tags),
            "band_tags": [_drop_stale(dataset.tags(band + 1)) for band in bands],
        }
        for name, values in ("band_names", dataset.descriptions), ("band_units", dataset.units):
            details[name] = tuple(values[band] or "" for band in bands) if any(values) else ()
        if set(dataset.scales) != {1} or set(dataset.offsets) != {0}:
            details["scales"] = tuple(dataset.scales[band] for band in bands)
            details["offsets"] = tuple(dataset.offsets[band] for band in bands)
        return details

    def _looks_like_alpha(self) -> bool:
        """GDAL tags any fourth 8-bit band as alpha. On a map, real alpha is opaque where it is not zero."""
        if self._is_converted:
            return True
        height, width = self.dataset.shape
        rows = np.unique(np.linspace(0, height - 1, _ALPHA_SAMPLE_ROWS).astype(int))
        values = np.array(
            [self.dataset.read(self._order[-1] + 1, window=Window(0, y, width, 1)) for y in rows]
        )
        if 2 * np.count_nonzero(values == values.max()) >= np.count_nonzero(values):
            return True
        note = f"read band {self.bands} as data, as its values are not like the transparency it is tagged as"
        warnings.warn(f"{note}: pass `alpha=True` if it is, or `alpha=False`", stacklevel=2)
        return False


def _drop_stale(tags: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in tags.items() if not _STALE_TAGS.match(name)}


def get_map_coordinates(dataset: DatasetReader) -> dict[str, Any]:
    """The keywords that give a new raster the same place on the map."""
    points, points_crs = dataset.gcps
    geo = {"gcps": points, "crs": points_crs} if points else {}
    if dataset.crs or not dataset.transform.is_identity:
        geo = {"crs": dataset.crs, "transform": dataset.transform}
    return geo | ({"rpcs": dataset.rpcs} if dataset.rpcs else {})


def read_variables(path: PathLike, dataset: DatasetReader) -> list[Image]:
    """Those variables of a netCDF or HDF5 file that lie on its largest grid."""
    names = [value for key, value in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
    if not names:
        raise FileError(path, "holds no raster")
    driver = "HDF5Image" if dataset.driver == "HDF5" else dataset.driver
    with ExitStack() as stack:
        parts = {
            name.rpartition(":")[2].strip("/"): stack.enter_context(open_checked(name, driver))
            for name in names
        }
        shape = max((part.shape for part in parts.values()), key=math.prod)
        kept = {name: part for name, part in parts.items() if part.shape == shape}
        check_size(path, shape, sum(part.count for part in kept.values()))
        if others := [name for name in parts if name not in kept]:
            warnings.warn(f"left out {', '.join(others)}, which lie on other grids", stacklevel=2)
        return [read_page(Raster(path, part), None, name) for name, part in kept.items()]


def read_page(raster: Raster, alpha: bool | None, name: str | None = None) -> Image:
    check_size(raster.path, raster.dataset.shape, raster.dataset.count)
    details = raster.describe(alpha)
    if name and not details["band_names"]:
        details["band_names"] = name_bands(name, raster.bands - details["has_alpha"])
    return from_stack(
        raster.read()[None], stored_mask=raster.read_mask() if raster.has_mask else None, **details
    )
