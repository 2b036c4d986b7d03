"""Opening rasters with GDAL, and keeping GDAL off the network.

A raster can name other files, and GDAL follows such a name even if it is a URL. So only drivers that read
local data are tried, and whatever a file refers to must pass the same test before GDAL reads a pixel.
"""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from gpushift.backend.settings import worker_limit
from gpushift.backend.threads import WARNING_FILTERS_LOCK
from gpushift.io.files import FileError, PathLike, read_head, translate_errors
from gpushift.io.formats import identify, refuse_format

_DRIVERS_BY_FORMAT = {"tiff": "GTiff", "jpeg2000": "JP2OpenJPEG", "vrt": "VRT", "pnm": "PNM"}
_DRIVERS_BY_FORMAT |= {name: name.upper() for name in ("png", "jpeg", "gif", "bmp", "webp")}
# Drivers whose files hold their own pixels, or name only a raw file beside them.
_SELF_CONTAINED_DRIVERS = """
    ENVI EHdr HFA netCDF HDF5 HDF5Image GRIB GPKG NITF AAIGrid GRASSASCIIGrid SAGA RST GSAG GSBG GS7BG
    USGSDEM DTED SRTMHGT PCRaster RRASTER BT HF2 ZMap GXF GTX LAN ISCE ROI_PAC KRO TGA SGI
""".split()  # noqa: SIM905
_PLAIN_VRT_CLASSES = {"vrtsourcedrasterband", "vrtderivedrasterband", "vrtrawrasterband"}
_PLAIN_VRT_CLASSES |= {"vrtwarpeddataset", "vrtwarpedrasterband"}
_SOURCE_KEYS = ("sourcefilename", "sourcedataset")
_REMOTE_KEYS = (
    "rpctransformer",
    "geoloctransformer",
    "arraysource",
    "pixelfunctioncode",
    "verticalshiftgrids",
)
# How the drivers for web services and catalogues recognize their files.
_SERVICE_MARKS = re.compile(rb"<(?:GDAL|WM[ST]|WCS|TileMap|Services|Capabilities|kml)|stac_version", re.I)
_MAX_VRT_BYTES, _MAX_VRT_DEPTH = 2**27, 8
_OPTIONS = {
    # Behind the checks, these make any request fail before a socket is opened.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "offline://",
    "GDAL_HTTPS_PROXY": "offline://",
    # These shortcuts do not report a file that is cut short.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    "GDAL_ONE_BIG_READ": False,
}


@contextmanager
def gdal_context(path: PathLike, failure: str = "is cut short or damaged", **options: Any) -> Iterator[None]:
    """GDAL's settings, with its errors as `FileError`."""
    try:
        with (
            translate_errors(path, failure, RasterioError, CPLE_BaseError),
            rasterio.Env(**{"GDAL_NUM_THREADS": worker_limit()} | _OPTIONS | options),
        ):
            yield
    except FileError as error:
        if codec := re.search(
            r"missing codec[^)]*|(?<=\()[^(]*not (?:configured|implemented)", error.args[1]
        ):
            raise FileError(path, f"has a compression that GDAL cannot read ({codec[0]})") from error
        raise


@contextmanager
def ignore_missing_coordinates() -> Iterator[None]:
    with WARNING_FILTERS_LOCK, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        yield


def open_checked(name: str, drivers: str | list[str]) -> DatasetReader:
    """Open what `open_local` has passed before, or a part of it such as a page. Call it in `gdal_context`."""
    with ignore_missing_coordinates():
        return DatasetReader(name, driver=drivers)


def open_local(path: PathLike) -> DatasetReader:
    """Open a raster that refers to local files only. Call it in `gdal_context`."""
    return _open_source(path, set(), 0)


def _open_source(path: PathLike, checked: set[str], depth: int) -> DatasetReader:
    name, kind = os.path.abspath(path), identify(path)  # An absolute name of a file is never a URL.
    if kind.name == "vrt":
        for source in _list_vrt_sources(path):
            _check_reference(path, source, checked, depth)
    try:
        dataset = open_checked(name, _DRIVERS_BY_FORMAT.get(kind.name) or _SELF_CONTAINED_DRIVERS)
    except RasterioError as error:
        if kind.name in _DRIVERS_BY_FORMAT or not re.search("not recognized|supported file", str(error)):
            raise
        if kind.name == "hdf5":
            raise FileError(path, f"is {kind.description} that holds no raster, or is cut short") from None
        advice = "save it as TIFF, PNG, JPEG, NIfTI or .npy"
        raise refuse_format(path, kind, "an image", advice) from None
    try:
        _check_raw_size(path, dataset)
        # GDAL opens these with any driver, as soon as it is asked for a mask.
        sidecars = list(filter(os.path.exists, (name + end for end in (".ovr", ".OVR", ".msk", ".MSK"))))
        if overviews := dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            sidecars.append(overviews.replace(":::BASE:::", os.path.dirname(name) + os.sep))
        for sidecar in sidecars:
            _check_reference(path, sidecar, checked, depth)
    except BaseException:
        dataset.close()
        raise
    return dataset


def _check_raw_size(path: PathLike, dataset: DatasetReader) -> None:
    """GDAL reads the missing part of an ENVI or classic netCDF file as zeros."""
    if dataset.driver == "netCDF" and read_head(path, 4) in (b"CDF\x01", b"CDF\x02"):
        from scipy.io import netcdf_file

        with translate_errors(path, "is cut short", ValueError, IndexError, TypeError):
            netcdf_file(path, mmap=True).close()
    header = dataset.tags(ns="ENVI") if dataset.driver == "ENVI" else {}
    if header and header.get("file_compression", "0") == "0":
        size = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        if os.path.getsize(path) < int(header.get("header_offset", 0)) + size:
            raise FileError(path, f"is cut short: its header describes {size:,} bytes")


def _check_reference(path: PathLike, name: str, checked: set[str], depth: int) -> None:
    if name in checked:
        return
    if depth >= _MAX_VRT_DEPTH:
        raise FileError(path, f"refers to itself, or to files nested over {_MAX_VRT_DEPTH} deep")
    _check_is_local(path, name)
    if identify(name).name != "vrt" and _SERVICE_MARKS.search(read_head(name, 2**15).partition(b"\0")[0]):
        raise FileError(path, f"refers to {name}, which describes a web service: only local files are read")
    with gdal_context(name):
        _open_source(name, checked, depth + 1).close()
    checked.add(name)


def _check_is_local(path: PathLike, name: str) -> None:
    if not os.path.isfile(name) or re.search(r"^/vsi|^[/\\]{2}|^\w{2,}:|://|<", name):
        raise FileError(path, f"refers to {name[:200]}, which is not a local file")


def _list_vrt_sources(path: PathLike) -> Iterator[str]:
    """The rasters that a VRT names. GDAL takes keys in any letter case, as elements or as attributes."""
    text = read_head(path, _MAX_VRT_BYTES)
    if re.search(rb"<!(?:DOCTYPE|\[CDATA)", text, re.IGNORECASE):
        raise FileError(path, "is a VRT with a DOCTYPE or CDATA, which GDAL does not write: remove it")
    with translate_errors(path, "is cut short or damaged", ElementTree.ParseError, ValueError):
        root = ElementTree.fromstring(
            text, ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        )
    folder = os.path.dirname(os.path.realpath(path))
    for parent in root.iter():
        entries = _list_entries(parent)
        kind = next((value.lower() for key, value, _ in entries if key == "subclass"), "vrtsourcedrasterband")
        for key, value, node in entries:
            if key in _REMOTE_KEYS or kind not in _PLAIN_VRT_CLASSES or value.upper() == "ROOT_PATH":
                what = kind if kind not in _PLAIN_VRT_CLASSES else key
                raise FileError(
                    path, f"is a kind of VRT ({what}) that can reach beyond local files: make it a TIFF"
                )
            if key in _SOURCE_KEYS:
                options = {key: value for key, value, _ in _list_entries(node)} if node is not None else {}
                is_relative = options.get("relativetovrt", "1" if kind == "vrtrawrasterband" else "0") != "0"
                is_name = not re.match(r"\w{2,}:", value) and options.keys() <= {"relativetovrt", "shared"}
                name = os.path.join(folder, value) if is_relative and is_name else value
                _check_is_local(path, name if is_name else f"<{value}>")
                if kind != "vrtrawrasterband":
                    yield name


def _list_entries(node: ElementTree.Element) -> list[tuple[str, str, ElementTree.Element | None]]:
    """An element's attributes and children, as keys in lower case with their text."""
    entries: list[tuple[Any, str, Any]] = [(key, value, None) for key, value in node.attrib.items()]
    entries += [(child.tag, (child.text or "").strip(), child) for child in node]
    return [(str(key).rpartition("}")[2].lower(), value, child) for key, value, child in entries]
