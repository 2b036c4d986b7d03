"""A text table, compressed or not, or a workbook's sheet, as UTF-8 bytes."""

import csv
import io
import lzma
import mmap
import os
import warnings
import zipfile
import zlib
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from gpushift.io.files import FileError, PathLike, list_names, translate_errors
from gpushift.io.formats import UNKNOWN, Format, identify, refuse_format

Bytes: TypeAlias = bytes | bytearray | mmap.mmap

MAX_UNPACKED_BYTES = 2**33
MAX_SHEET_CELLS = 2**28

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_PIECE_BYTES = 2**16


def load_text(path: PathLike, kind: Format, encoding: str | None) -> tuple[Bytes, dict[str, str]]:
    """The file's text as UTF-8 with a line feed after each line, and the encoding that it had."""
    import chardet

    with translate_errors(path, "cannot be read", OSError), open(path, "rb") as file:
        data: Bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if kind.name in ("gzip", "bz2", "xz", "zstd", "lz4", "zip"):
        data = _decompress(path, kind.name) or b" "
        kind = identify(path, bytes(data[:_PIECE_BYTES]))
    if kind is UNKNOWN and not encoding:  # ASCII tells nothing, so take the first piece with other bytes.
        highest = np.maximum.reduceat(np.frombuffer(data, np.uint8), range(0, len(data), _PIECE_BYTES))
        start = (data.rfind(b"\n", 0, _PIECE_BYTES * int(np.argmax(highest > 127))) + 1) & ~1
        piece = bytes(data[start : start + 2 * _PIECE_BYTES])
        encoding = chardet.detect(piece, include_encodings=_ENCODINGS)["encoding"]
        encoding = "utf-8" if encoding and piece.isascii() and "16" not in encoding else encoding
    if kind is not UNKNOWN or not encoding:
        raise refuse_format(path, kind, "a table", "save it as CSV, Parquet, Feather, .xlsx or .npy")
    if (encoding := encoding.lower()) not in ("utf-8", "utf-8-sig"):
        with translate_errors(path, f"cannot be read as {encoding}", LookupError, UnicodeError):
            data = str(data, encoding).encode()
    if (head := data[:_PIECE_BYTES]).count(b"\r") > 1.5 * head.count(b"\n"):  # Old Macs, and \r\r\n.
        data = data[:].replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data, {"encoding": encoding}


def _decompress(path: PathLike, kind: str) -> bytearray:
    damaged = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException
    data = bytearray()
    with translate_errors(path, "is cut short or damaged", *damaged), _open_stream(path, kind) as stream:
        while piece := stream.read(2**24):
            data += piece
            if len(data) > MAX_UNPACKED_BYTES:
                raise FileError(path, f"unpacks to over the limit of {MAX_UNPACKED_BYTES:,} bytes: unpack it")
    return data


def _open_stream(path: PathLike, kind: str) -> Any:
    if kind != "zip":
        return lzma.open(path) if kind == "xz" else pa.input_stream(os.path.abspath(path), kind)
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise FileError(path, f"is a ZIP archive of {len(names)} files ({list_names(names)}): unpack it")
        with translate_errors(path, "is a ZIP archive that cannot be unpacked", RuntimeError):
            return archive.open(names[0])


def load_sheet(path: PathLike, sheet: str | int | None, decimal: str) -> tuple[Bytes, dict[str, str]]:
    """A workbook's sheet as tab-separated text with a line for each row, and the sheet's name."""
    import python_calamine as calamine

    damaged = translate_errors(
        path, "is a workbook that is damaged or has a password", calamine.CalamineError
    )
    with damaged, open(path, "rb") as file:
        book = calamine.CalamineWorkbook.from_filelike(file)
        names = [each.name for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        named = [name for name in names if sheet is None or name.casefold() == str(sheet).casefold()]
        named = named or [name for number, name in enumerate(names, 1) if str(number) == str(sheet)]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in named)
        if (chosen := next((each for each in sheets if each.height), None)) is None:
            which = "" if sheet is None else f" {sheet!r}"
            raise FileError(path, f"has no sheet{which} with cells: its sheets are {list_names(names)}")
        if (count := (chosen.total_height + 1) * (chosen.total_width + 1)) > MAX_SHEET_CELLS:
            raise FileError(path, f"has {count:,} cells, and the limit is {MAX_SHEET_CELLS:,}")
        rows, left = chosen.to_python(skip_empty_area=False), chosen.start[1] if chosen.start else 0
    if others := named[named.index(chosen.name) + 1 :]:
        note = f"read the sheet {chosen.name!r} and left out {list_names(others)}"
        warnings.warn(f"{note}: pass `sheet=NAME` to choose", stacklevel=4)

    def format_cell(cell: object) -> str:
        is_float = isinstance(cell, float)
        return (
            repr(cell).removesuffix(".0").replace(".", decimal) if is_float else str(cell).replace("\n", " ")
        )

    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(format_cell, r[left:]) for r in rows)
    return text.getvalue().encode(), {"sheet": chosen.name}
