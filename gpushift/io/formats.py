"""Telling a file's format from its first bytes, to choose a reader or to name what is refused."""

import re
from typing import NamedTuple

from gpushift.io.files import FileError, PathLike, get_suffix, read_head

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".avif", ".heic", ".heif")
RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".pgm", ".ppm")
IMAGE_SUFFIXES = (*PHOTO_SUFFIXES, *RASTER_SUFFIXES, ".pbm", ".npy", ".zarr", ".nii", ".nii.gz")

_HEAD_BYTES = 1024


class Format(NamedTuple):
    name: str
    description: str
    signature: bytes  # A regular expression.
    suffixes: tuple[str, ...] = ()  # Needed too, where the signature is shared or weak.


_ZIP, _OLE, _GZIP, _TIFF = rb"PK\x03\x04", rb"\xd0\xcf\x11\xe0", rb"\x1f\x8b", rb"II[*+]\0|MM\0[*+]"
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"
_CAMERA_RAW = (".dng", ".nef", ".cr2", ".arw", ".pef", ".srw")

# The first that matches counts.
_FORMATS = (
    Format("raw", "a camera's raw photo", _TIFF, _CAMERA_RAW),
    Format("raw", "a camera's raw photo", rb"....ftypcrx |FUJIFILMCCD|IIR[OS]\x08\0|IIU\0"),
    Format("tiff", "a TIFF image", _TIFF),
    Format("jpeg", "a JPEG image", rb"\xff\xd8\xff"),
    Format("png", "a PNG image", rb"\x89PNG"),
    Format("gif", "a GIF image", rb"GIF8[79]a"),
    Format("bmp", "a BMP image", rb"BM....\0\0\0\0"),
    Format("webp", "a WebP image", rb"RIFF....WEBP"),
    Format("avif", "an AVIF image", rb"....ftyp(?:avi[fs]|mif1.{4,24}?avif)"),
    Format("heic", "a HEIC image", rb"....ftyp(?:he[iv][cxms]|m[is]f1)"),
    Format("jpeg2000", "a JPEG 2000 image", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    Format("pnm", "a PGM or PPM image", rb"P[56]\s+(?:#.*?\n\s*)*\d+\s+\d+\s+\d+\s"),
    Format("plain pnm", "a PBM, PGM or PPM image", rb"P[1-4]\s+(?:#.*?\n\s*)*\d+ +\d+\s"),
    Format("nifti", "a NIfTI image", rb".{344}n\+1\0|....n\+2\0"),
    Format("nifti", "a NIfTI image", _GZIP, (".nii.gz",)),
    Format("vrt", "a GDAL virtual raster", rb"[^\0]*<VRTDataset"),
    Format("npy", "a NumPy array", rb"\x93NUMPY"),
    Format("parquet", "a Parquet table", rb"PAR1\x15|PAR1.*\0"),
    Format("feather", "a Feather table", rb"ARROW1\0|FEA1\0"),
    Format("other", "an Arrow stream", rb"\xff\xff\xff\xff", (".arrow", ".arrows", ".ipc")),
    Format("workbook", "a workbook", _ZIP + b"|" + _OLE, (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")),
    Format("workbook", "a workbook", _ZIP + rb".*(?:xl/|opendocument\.spreadsheet)"),
    Format("npz", "a NumPy .npz archive", _ZIP + rb".{26}[^\0]*\.npy"),
    Format("office", "an office document", _OLE + b"|" + _ZIP + rb".*(?:\[Content_Types\]|opendocument)"),
    Format("zip", "a ZIP archive", _ZIP),
    Format("gzip", "a gzip file", _GZIP),
    Format("bz2", "a bzip2 file", rb"BZh\d1AY"),
    Format("xz", "an xz file", rb"\xfd7zXZ"),
    Format("zstd", "a Zstandard file", rb"\x28\xb5\x2f\xfd"),
    Format("lz4", "an LZ4 file", rb"\x04\x22\x4d\x18"),
    Format(
        "video", "a video", rb"....(?:ftyp|moov\0)|\x1a\x45\xdf\xa3|RIFF....AVI |\x30\x26\xb2\x75|FLV\x01"
    ),
    Format("video", "a video", rb"\0\0\x01\xba|G\x40.{186}G"),
    Format("hdf5", "an HDF5 or netCDF file", rb"\x89HDF|CDF[\x01\x02\x05]"),
    Format("sqlite", "an SQLite or GeoPackage database", rb"SQLite format 3"),
    Format("other", "a PDF document", rb"%PDF-"),
    Format("other", "a Photoshop document", rb"8BPS\0"),
    Format("other", "a JPEG XL image", rb"\xff\x0a|\0\0\0\x0cJXL ", (".jxl",)),
    Format("other", "an OpenEXR image", rb"\x76\x2f\x31\x01"),
    Format("other", "a DICOM image", rb".{128}DICM"),
    Format("other", "a Zeiss CZI image", rb"ZISRAWFILE"),
    Format("other", "a Nikon ND2 image", rb"\xda\xce\xbe\x0a"),
    Format("other", "a Leica LIF image", rb"\x70\0\0\0....\x2a", (".lif",)),
    Format("other", "an MRC volume", rb".{208}MAP ", (".mrc", ".map", ".rec")),
    Format("other", "an NRRD volume", rb"NRRD000"),
    Format("other", "a FITS file", rb"SIMPLE  ="),
    Format("other", "a MATLAB file", rb"MATLAB \d\.\d MAT"),
    Format("other", "a Python pickle", rb"\x80[\x02-\x05]", (".pkl", ".pickle", ".p")),
    Format("other", "a shapefile", rb"\0\0\x27\x0a\0\0\0\0"),
    Format("other", "a LAS point cloud", rb"LASF.*\0"),
    Format("other", "an ORC table", rb"ORC", (".orc",)),
    Format("other", "an Avro table", rb"Obj\x01"),
    Format("other", "a Stata, SPSS or SAS table", rb"<stata_dta>|\$FL[23]@|\0{12}\xc2\xea\x81\x60"),
    Format("other", "an R data file", b"", (".rds", ".rda", ".rdata")),
    Format("other", "a 7z, RAR or tar archive", rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar"),
    Format("other", "a sound file", rb"RIFF....WAVE|fLaC\0|ID3[\x02-\x04]"),
    Format("other", "an SVG drawing", _TEXT_START + rb"(?:<[?!].*)?<svg"),
    Format("other", "an XML or HTML document", _TEXT_START + rb"<(?:\?xml|!(?i:doctype)|html|table|GDAL_)"),
    Format("other", "a JSON document", _TEXT_START + rb'(?:\[\s*)?\{\s*"|\[\s*\['),
)
UNKNOWN = Format("unknown", "", b"")


def identify(path: PathLike, head: bytes | None = None) -> Format:
    """The format of a local file, or of the `head` of its decompressed contents."""
    head, suffix = head or read_head(path, _HEAD_BYTES), get_suffix(path)
    possible = (kind for kind in _FORMATS if not kind.suffixes or suffix in kind.suffixes)
    return next((kind for kind in possible if re.match(kind.signature, head, re.DOTALL)), UNKNOWN)


def refuse_format(path: PathLike, found: Format, wanted: str, advice: str) -> FileError:
    """The error for a file that is not `wanted`, such as "an image"."""
    what = "is" if found is UNKNOWN else f"is {found.description},"
    return FileError(path, f"{what} not {wanted} that gpushift reads: {advice}")
