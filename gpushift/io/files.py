"""What the readers and writers share: local paths, and errors that name the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

NPY_SIGNATURE = b"\x93NUMPY"
IMAGE_SUFFIXES = (
    ".tif",
    ".tiff",
    ".png",
    ".jpg",
    ".jpeg",
    ".webp",
    ".npy",
    ".gif",
    ".bmp",
    ".avif",
    ".jp2",
    ".zarr",
)


class FileError(ValueError):
    """A file cannot be read or written. The message names the file and the cause."""

    def __init__(self, path: PathLike, cause: str) -> None:
        super().__init__(os.fspath(path), cause)

    def __str__(self) -> str:
        return ": ".join(self.args)


def first_bytes(path: PathLike, count: int) -> bytes:
    """The start of a local file. Readers call this first, so no library is ever handed a URL."""
    if os.path.isdir(path):
        raise FileError(path, "is a folder, not a file")
    if not os.path.isfile(path):
        raise FileError(path, "is not an ordinary file" if os.path.exists(path) else "no such file")
    with blaming(path, "cannot be read", OSError), open(path, "rb") as file:
        head = file.read(count)
    if not head:
        raise FileError(path, "the file is empty")
    return head


def is_store(path: PathLike) -> bool:
    """Whether this is the folder of a Zarr array or group."""
    return any(
        os.path.isfile(os.path.join(path, name)) for name in ("zarr.json", ".zarray", ".zgroup") if path
    )


@contextmanager
def blaming(path: PathLike, what: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a library's errors into a `FileError`."""
    try:
        yield
    except (FileError, MemoryError):
        raise
    except kinds as error:
        origin = error.__cause__ or error  # rasterio's own message only points to its cause.
        detail = getattr(origin, "strerror", None) or str(origin)
        raise FileError(path, f"{what} ({' '.join(detail.split()).rstrip('.')})") from error


def suffix_of(path: PathLike) -> str:
    return Path(path).suffix.lower()


def as_text(name: str) -> str:
    """A user's text, marked where a spreadsheet would run it as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name[:1] in ("\t", "\r") else name
