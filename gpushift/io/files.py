"""What all readers and writers share: local paths, errors that name the file, and atomic outputs."""

import io
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import numpy as np

PathLike: TypeAlias = str | os.PathLike[str]
FileId: TypeAlias = tuple[int, int]  # Device and inode.

# GDAL keeps overviews, masks and metadata beside an image, and prefers them to the image's own.
SIDECAR_SUFFIXES = (".ovr", ".msk", ".msk.ovr", ".aux.xml")


class FileError(ValueError):
    """A file cannot be read or written. The message names the file and the cause."""

    # A cause that an option settles quotes it as `keyword=value`, which the command rewrites as its flag.
    def __init__(self, path: PathLike, cause: str) -> None:
        super().__init__(os.fspath(path), cause)

    def __str__(self) -> str:
        return ": ".join(self.args)


@contextmanager
def translate_errors(path: PathLike, cause: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a library's errors into a `FileError`."""
    try:
        yield
    except (FileError, MemoryError):
        raise
    except kinds as error:
        origin = error.__cause__ or error  # rasterio's own message only points to its cause.
        detail = getattr(origin, "strerror", None) or str(origin)
        raise FileError(path, f"{cause} ({' '.join(detail.split()).rstrip('.')})") from error


def read_head(path: PathLike, count: int) -> bytes:
    """The start of a local file. Readers call this first, so no library is ever handed a URL."""
    if os.path.isdir(path):
        raise FileError(path, "is a folder, not a file")
    if not os.path.isfile(path):
        raise FileError(path, "is not an ordinary file" if os.path.exists(path) else "no such file")
    with translate_errors(path, "cannot be read", OSError), open(path, "rb") as file:
        head = file.read(count)
    if not head:
        raise FileError(path, "the file is empty")
    return head


def get_url_scheme(source: PathLike) -> str | None:
    """The scheme in lower case, if this is text that begins as a URL does."""
    found = re.match(r"([a-z][a-z0-9+]+)://", source, re.IGNORECASE) if isinstance(source, str) else None
    return found[1].lower() if found else None


def hide_secrets(source: str) -> str:
    """A URL without its user, password and parameters, for messages. A path stays as it is."""
    if not (scheme := get_url_scheme(source)):
        return source
    address = re.split(r"[?#;&=]", source)[0]  # Some cameras take user=…&password=… in the path.
    # A later @ may end a password or be in a parameter, so nothing is safe to show.
    return f"{scheme}://..." if "@" in source[len(address) :] else re.sub(r"://.*@", "://", address)


def map_array(path: PathLike) -> "np.ndarray":
    """A .npy file's array, of which nothing is read yet, so that its size can be checked first."""
    import numpy as np

    with translate_errors(path, "is cut short, or holds Python objects", ValueError, EOFError, OSError):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.size == 0:
        raise FileError(path, f"the array is empty, with shape {array.shape}")
    if array.dtype.kind not in "biuf" and not array.dtype.names:
        raise FileError(path, f"the array holds {array.dtype}, not real numbers")
    return np.asarray(array)


def is_store(path: PathLike) -> bool:
    """Whether this is the folder of a Zarr array or group."""
    return any(
        os.path.isfile(os.path.join(path, name)) for name in ("zarr.json", ".zarray", ".zgroup") if path
    )


def split_name(path: PathLike) -> tuple[str, str]:
    """A file's stem, and its suffix in lower case. ".nii.gz" and ".csv.gz" are one suffix."""
    parts = re.fullmatch(r"(.+?)(\.\w+\.(?:gz|bz2|xz|zst|lz4)|\.[^.]+)?", Path(path).name, re.DOTALL | re.I)
    return (parts[1], (parts[2] or "").lower()) if parts else ("", "")


def get_suffix(path: PathLike) -> str:
    return split_name(path)[1]


def find_shared_prefix(paths: Iterable[PathLike]) -> str:
    """The whole words that all the files' names begin with: "L8_" for L8_B2.tif and L8_B3.tif."""
    words = [re.findall(r"[^_. -]*[_. -]", split_name(path)[0]) for path in paths]
    shared = itertools.takewhile(lambda each: len(set(each)) == 1, zip(*words, strict=False))
    return "".join(each[0] for each in shared)


def list_files(folder: PathLike, suffixes: Collection[str]) -> list[Path]:
    """A folder's visible files with these suffixes, in natural order: frame2 before frame10."""
    with translate_errors(folder, "cannot be read", OSError):
        files = [path for path in Path(folder).iterdir() if get_suffix(path) in suffixes]
    return sort_naturally(path for path in files if not path.name.startswith("."))


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    def sort_key(path: Path) -> list[int | str]:
        return [int(part) if part.isdecimal() else part.casefold() for part in re.split(r"(\d+)", str(path))]

    return sorted(paths, key=sort_key)


def list_names(names: Sequence[str], limit: int = 20) -> str:
    return ", ".join(map(repr, names[:limit])) + f" and {len(names) - limit} more" * (len(names) > limit)


def escape_formula(text: str) -> str:
    """A user's text, marked where a spreadsheet would run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r") else text


def identify_files(paths: Iterable[PathLike]) -> set[FileId]:
    """What tells existing files apart, whatever name or link reaches them."""
    found = (os.stat(path) for path in paths if os.path.exists(path))
    return {(status.st_dev, status.st_ino) for status in found}


class _OutputFile(io.BufferedWriter):
    """A binary file that hides its descriptor, so that every write goes through Python and is checked.

    Given a descriptor, Pillow and NumPy write to it themselves, and miss a last write that falls short.
    """

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def open_output(path: PathLike) -> Iterator[io.BufferedWriter]:
    """A new binary file. Any failure to write it is a `FileError`."""
    with translate_errors(path, "cannot be written", OSError), _OutputFile(io.FileIO(path, "w")) as file:
        yield file


@contextmanager
def stage_outputs(
    folder: Path, names: Collection[str], *, overwrite: bool, inputs: Collection[FileId] = ()
) -> Iterator[Path]:
    """Yield a hidden folder to write `names` in, and move them to `folder` if the block succeeds.

    Sidecars of the files that they replace are removed. `inputs` are never replaced.
    """
    sidecars = [name + suffix for name in names for suffix in SIDECAR_SUFFIXES]

    def check_targets() -> None:
        for target in (folder / name for name in (*names, *sidecars)):
            if any(found in inputs for found in identify_files([target])):
                raise FileError(target, "is an input, and is never replaced: choose another output")
            if target.is_dir() and not (get_suffix(target) == ".zarr" and is_store(target)):
                raise FileError(target, "is a folder, where a file should be written")
            if os.path.lexists(target) and not overwrite:
                raise FileError(target, "exists already: pass `overwrite=True` to replace it")

    check_targets()
    with ExitStack() as cleanup:
        with translate_errors(folder, "cannot write there", OSError):
            for new in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
                new.mkdir(exist_ok=True)
                cleanup.callback(_remove_if_empty, new)
            # Absolute, because GDAL and FFmpeg take some relative names for URLs.
            stage = Path(tempfile.mkdtemp(prefix=".gpushift-", dir=folder)).absolute()
        cleanup.callback(shutil.rmtree, stage, ignore_errors=True)
        try:
            yield stage
        except FileError as error:
            path, cause = error.args
            if not Path(path).is_relative_to(stage):
                raise
            raise FileError(folder / Path(path).relative_to(stage), cause) from error
        check_targets()  # The work may have taken hours.
        for name in names:
            if (stage / name).is_dir() and os.path.lexists(folder / name):  # A folder can replace nothing.
                os.replace(folder / name, stage / f"{name}.replaced")
            os.replace(stage / name, folder / name)
        for name in sidecars:
            (folder / name).unlink(missing_ok=True)


@contextmanager
def stage_file(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """`stage_outputs` for one file."""
    target = Path(path)
    with (
        stage_outputs(target.parent, [target.name], overwrite=overwrite) as stage,
        translate_errors(path, "cannot be written", OSError),
    ):
        yield stage / target.name


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
