"""Outputs that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpushift.io.files import FileError, PathLike, blaming, is_store


def identities(paths: Iterable[PathLike]) -> set[tuple[int, int]]:
    """What tells existing files apart, whatever name or link reaches them."""
    found = (os.stat(path) for path in paths if os.path.exists(path))
    return {(status.st_dev, status.st_ino) for status in found}


@contextmanager
def staged(
    folder: Path, names: Collection[str], *, overwrite: bool, inputs: Collection[tuple[int, int]] = ()
) -> Iterator[Path]:
    """Yield a hidden folder to write `names` in, and move them to `folder` if the block succeeds.

    `inputs` are the `identities` of files that must not be replaced.
    """

    def check() -> None:
        for target in (folder / name for name in names):
            if any(found in inputs for found in identities([target])):
                raise FileError(target, "is an input, and is never replaced: choose another -o")
            if target.is_dir() and not (target.suffix.lower() == ".zarr" and is_store(target)):
                raise FileError(target, "is a folder, where a file should be written")
            if os.path.lexists(target) and not overwrite:
                raise FileError(target, "exists already: pass --overwrite to replace it")

    check()
    with ExitStack() as cleanup:
        with blaming(folder, "cannot write there", OSError):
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
            if Path(path).parent != stage:
                raise
            raise FileError(folder / Path(path).name, cause) from error
        check()  # The work may have taken hours.
        for name in names:
            if (stage / name).is_dir() and os.path.lexists(folder / name):  # A folder can replace nothing.
                os.replace(folder / name, stage / f"{name}.replaced")
            os.replace(stage / name, folder / name)


@contextmanager
def staged_file(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """`staged` for one file."""
    target = Path(path)
    with (
        staged(target.parent, [target.name], overwrite=overwrite) as stage,
        blaming(path, "cannot be written", OSError),
    ):
        yield stage / target.name


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
