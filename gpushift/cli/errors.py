"""Any failure as one line."""

import os
import sys

from gpushift.io.files import FileError

INSTALL_THE_EXTRA = "run `pip install '.[cli]'` in gpushift's folder to install gpushift[cli]"


def complain(message: str, kind: str = "error") -> None:
    print(f"gpushift: {kind}: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """Text from a file or its name, without line breaks or terminal controls."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def explain(error: Exception, source: str | None = None) -> str:
    """The cause, after the name of the file that it concerns."""
    if os.environ.get("GPUSHIFT_DEBUG"):
        raise error
    if isinstance(error, FileError):
        return str(error)
    text = " ".join(str(error).split())
    if isinstance(error, ModuleNotFoundError) and error.name in ("dask", "distributed", "zarr"):
        return f"this needs {error.name}, from the dask extra: {INSTALL_THE_EXTRA.replace('cli', 'dask')}"
    if isinstance(error, ModuleNotFoundError):
        return f"this needs {error.name or text}, from the cli extra: {INSTALL_THE_EXTRA}"
    if (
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
