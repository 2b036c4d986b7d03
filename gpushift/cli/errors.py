"""Any failure as one line."""

import os
import re
import sys
from contextlib import suppress

from gpushift.io.files import FileError

_EXTRAS = {"dask": "dask", "distributed": "dask", "zarr": "dask", "nibabel": "nifti", "pillow_heif": "heic"}
_KEYWORD = re.compile(r'`([a-z_]+)="?([\w-]*)"?`')


def describe_install(extra: str) -> str:
    return f"run `pip install '.[{extra}]'` in gpushift's folder to install gpushift[{extra}]"


def rewrite_keywords(message: str) -> str:
    """The library's `header=1` as the command's --header 1."""

    def to_flag(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2].replace("None", "none")
        return {"True": f"--{name}", "False": f"--no-{name}", "": f"--{name}"}.get(value, f"--{name} {value}")

    return _KEYWORD.sub(to_flag, message)


def complain(message: str, kind: str = "error") -> None:
    with suppress(OSError):  # After SIGHUP there is no terminal.
        print(f"gpushift: {kind}: {make_printable(message)}", file=sys.stderr)


def make_printable(text: str) -> str:
    """Text from a file or its name, without line breaks or terminal controls."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def explain(error: Exception, source: str | None = None) -> str:
    """The cause, after the name of the file that it concerns."""
    if os.environ.get("GPUSHIFT_DEBUG"):
        raise error
    if isinstance(error, FileError):
        return rewrite_keywords(str(error))
    text = " ".join(str(error).split())
    if isinstance(error, ModuleNotFoundError):
        extra = _EXTRAS.get(error.name or "", "cli")
        cause = f"this needs {error.name or text}, from the {extra} extra: {describe_install(extra)}"
    elif (
        type(error).__name__ == "OutOfMemoryError"
        or "cudaErrorMemoryAllocation" in text
        or "_OUT_OF_MEMORY" in text
    ):
        cause = f"out of GPU memory: try --device cpu ({text})"
    elif isinstance(error, MemoryError):
        cause = f"out of memory ({text})" if text else "out of memory"
    elif isinstance(error, ValueError | TypeError | OSError | RuntimeError):
        cause = text
    else:
        cause = f"unexpected {type(error).__name__}: {text} (GPUSHIFT_DEBUG=1 shows where)"
    return f"{source}: {cause}" if source else cause
