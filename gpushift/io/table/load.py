"""A text table, compressed or not, or a workbook's sheet, as UTF-8 bytes."""

import csv
import io
import lzma
import mmap
import os
import warnings
import zipfile
import zlib
from typing import IO, TypeAlias

import numpy as np
import pyarrow as pa

from gpushift.backend.threads import parallel
from gpushift.io.files import FileError, PathLike, translate_errors
from gpushift.io.formats import UNKNOWN, Format, identify, refuse_format
from gpushift.io.table.source import list_names

Bytes: TypeAlias = bytes | bytearray | mmap.mmap

MAX_UNPACKED_BYTES = 2**33
MAX_SHEET_CELLS = 2**28
COMPRESSIONS = ("gzip", "bz2", "xz", "zstd", "lz4", "zip")

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_PIECE_BYTES = 2**16
_ADVICE = "save it as CSV, Parquet, Feather, .xlsx or .npy"


def load_text(path: PathLike, kind: Format, encoding: str | None) -> tuple[Bytes, str]:
    """The file's text as UTF-8 with a line feed after each line, and the encoding that it had."""
    data: Bytes
    if kind.name in COMPRESSIONS:
        data = _decompress(path, kind.name)
        kind = identify(path, bytes(data[:_PIECE_BYTES]) or b" ")
    else:
        with translate_errors(path, "cannot be read", OSError), open(path, "rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if kind is not UNKNOWN or not (encoding := encoding or _detect_encoding(data)):
        raise refuse_format(path, kind, "a table", _ADVICE)
    encoding = encoding.lower()
    if encoding not in ("utf-8", "utf-8-sig"):
        with translate_errors(path, f"cannot be read as {encoding}", LookupError, UnicodeError):
            data = str(data, encoding).encode()
    head = data[:_PIECE_BYTES]
    if head.count(b"\r") > head.count(b"\r\n") + head.count(b"\n") // 2:  # Old Macs, and \r\r\n.
        data = data[:].replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data, encoding


def _detect_encoding(data: Bytes) -> str | None:
    import chardet

    # ASCII tells nothing, so the detector gets the first piece that has other bytes.
    codes = np.frombuffer(data, np.uint8)
    pieces = codes[: len(codes) - len(codes) % _PIECE_BYTES].reshape(-1, _PIECE_BYTES)
    highest = parallel(lambda first, last: pieces[first:last].max(axis=1), len(pieces), len(codes) / 10)
    start = _PIECE_BYTES * int(
        np.argmax(np.concatenate([*highest, [codes[pieces.size :].max(initial=0)]]) > 127)
    )
    piece = bytes(data[start : start + _PIECE_BYTES])
    found = chardet.detect(piece, include_encodings=_ENCODINGS)["encoding"]
    return "utf-8" if found and piece.isascii() and "16" not in found else found


def _decompress(path: PathLike, compression: str) -> bytearray:
    damaged = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException
    data = bytearray()
    with (
        translate_errors(path, "is cut short or damaged", *damaged),
        _open_stream(path, compression) as stream,
    ):
        while piece := stream.read(2**24):
            data += piece
            if len(data) > MAX_UNPACKED_BYTES:
                raise FileError(path, f"unpacks to over the limit of {MAX_UNPACKED_BYTES:,} bytes: unpack it")
    return data


def _open_stream(path: PathLike, compression: str) -> IO[bytes] | io.BufferedIOBase:
    if compression != "zip":
        return lzma.open(path) if compression == "xz" else pa.input_stream(os.path.abspath(path), compression)
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise FileError(path, f"is a ZIP archive of {len(names)} files ({list_names(names)}): unpack it")
        with translate_errors(path, "is a ZIP archive that cannot be unpacked", RuntimeError):
            return archive.open(names[0])


def load_sheet(path: PathLike, sheet: str | int | None, decimal: str) -> tuple[bytes, str]:
    """A workbook's sheet as tab-separated text with a line for each row, and the sheet's name."""
    import python_calamine as calamine

    with (
        translate_errors(path, "is a workbook that is damaged or has a password", calamine.CalamineError),
        open(path, "rb") as file,
    ):
        book = calamine.CalamineWorkbook.from_filelike(file)
        names = [each.name for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        if sheet is None:
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            if (chosen := next((each for each in sheets if each.height), None)) is None:
                raise FileError(path, "the workbook is empty")
            if others := names[names.index(chosen.name) + 1 :]:
                note = f"read the sheet {chosen.name!r} and left out {list_names(others)}"
                warnings.warn(f"{note}: pass `sheet=NAME` to choose", stacklevel=4)
        else:
            by_key = {str(number): name for number, name in enumerate(names, 1)}
            by_key |= {name.casefold(): name for name in names}
            if (name := by_key.get(str(sheet).casefold())) is None:
                raise FileError(path, f"has no sheet {sheet!r}: its sheets are {list_names(names)}")
            chosen = book.get_sheet_by_name(name, load_merged_cells=False)
        if (count := (chosen.total_height + 1) * (chosen.total_width + 1)) > MAX_SHEET_CELLS:
            raise FileError(path, f"has {count:,} cells, and the limit is {MAX_SHEET_CELLS:,}")
        rows, left = chosen.to_python(skip_empty_area=False), chosen.start[1] if chosen.start else 0

    def format_cell(cell: object) -> object:
        return repr(cell).removesuffix(".0").replace(".", decimal) if isinstance(cell, float) else cell

    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(format_cell, r[left:]) for r in rows)
    return text.getvalue().encode(), chosen.name
