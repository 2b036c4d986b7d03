"""Running a command on each of its inputs, and reporting what it chose, found and wrote."""

import json
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

import gpushift as gs
from gpushift.cli.errors import complain, explain, make_printable, rewrite_keywords
from gpushift.cli.progress import Progress
from gpushift.cli.report import format_section, to_json
from gpushift.cli.scheduler import connect_scheduler
from gpushift.cli.signals import get_exit_status
from gpushift.io.files import (
    find_shared_prefix,
    get_suffix,
    identify_files,
    is_store,
    split_name,
    stage_outputs,
)
from gpushift.io.formats import IMAGE_SUFFIXES

FAILED, PARTIAL = 1, 3  # Exit statuses. Typer gives 2 for a wrong command line.


@dataclass
class Batch:
    """One call of a command."""

    command: str
    sources: list[str]
    output: Path
    device: Any  # "auto", "cpu" or "cuda"
    overwrite: bool
    as_json: bool
    scheduler: str | None = None
    as_bands: bool = False  # Whether the sources are one input.

    def run(self, work: Callable[["Job"], None], also_read: Iterable[Path] = ()) -> None:
        """Do `work` for each source, carrying on past those that fail, and exit."""
        if self.scheduler and self.device == "auto":  # This machine's GPU says nothing of the workers'.
            self.device = "cpu"
        self.device = "cpu" if gs.to_device([0], self.device).device == "cpu" else "cuda"
        # Replacing a store would also lose an input that lies inside it.
        around = [folder for source in self.sources for folder in Path(source).resolve().parents]
        self.inputs = identify_files([*self.sources, *also_read, *filter(is_store, around)])
        reports, status = [], 0
        names = _name_inputs(self.sources)
        if self.as_bands:
            self.band_files, self.sources = self.sources, self.sources[:1]
            names = [find_shared_prefix(self.band_files)[:-1] or "scene"]
        for index, (source, name) in enumerate(zip(self.sources, names, strict=True)):
            place = f"{index + 1}/{len(self.sources)} " if len(self.sources) > 1 else ""
            job = Job(self, source, name, Progress(place + Path(source).name))
            reports.append(job.report)
            status = max(status, job.attempt(work))
            if status > get_exit_status(0):
                break
        if self.as_json:
            _print(json.dumps({"command": self.command, "device": self.device, "results": reports}, indent=2))
        raise typer.Exit(status)


class Job:
    """The work on one input."""

    def __init__(self, batch: Batch, source: str, name: str, progress: Progress) -> None:
        self.batch, self.source, self.name, self.progress = batch, source, name, progress
        self.report: dict[str, Any] = {"input": source}
        self.status = 0
        self.cleanup = ExitStack()
        self._printed = {"error"}  # That goes to standard error.

    @property
    def folder(self) -> Path:
        """Where results with fixed names go: each of several inputs has a folder of its own."""
        output = self.batch.output
        if get_suffix(output) in (*IMAGE_SUFFIXES, ".csv", ".mp4") and not output.is_dir():
            raise typer.BadParameter(f"give a folder, not a file's name like {output}", param_hint="-o")
        return output / self.name if len(self.batch.sources) > 1 else output

    def choose_image_target(self, suffix: str) -> Path:
        """The file that -o names, or one in that folder, named after the input and the command."""
        output = self.batch.output
        if (output.is_dir() and not is_store(output)) or get_suffix(output) not in IMAGE_SUFFIXES:
            return output / f"{self.name}-{self.batch.command}{suffix}"
        if len(self.batch.sources) > 1:
            raise typer.BadParameter("give a folder for several inputs", param_hint="-o")
        return output

    def to_device(self, array: Any) -> Any:
        return None if array is None else _move(array, self.batch.device)

    def distribute(self, array: Any) -> Any:
        """`to_device`, and with --scheduler in chunks, so that the cluster does the work."""
        if array is not None and self.batch.scheduler and not hasattr(array, "dask"):
            import dask.array as da

            array = da.from_array(array, {0: "auto"} | dict.fromkeys(range(1, array.ndim), -1))
        return self.to_device(array)

    def to_host(self, array: Any) -> Any:
        return _move(array, "cpu")

    def note(self, section: str, **values: Any) -> None:
        """Add to the report's `read`, `left_out`, `parameters` or `found`."""
        kept = {name: to_json(value) for name, value in values.items() if value is not None}
        self.report.setdefault(section, {}).update(kept)

    @contextmanager
    def stage(self, folder: Path, *names: str) -> Iterator[Path]:
        """Claim the outputs before the work, and yield where to write them."""
        with stage_outputs(folder, names, overwrite=self.batch.overwrite, inputs=self.batch.inputs) as stage:
            yield stage
        self.report["outputs"] = [str(folder / name) for name in names]

    def end_early(self, message: str, status: int) -> None:
        """Set the error line and the exit status. Outputs that were completed stay."""
        self.report["error"], self.status = message, status

    def attempt(self, work: Callable[["Job"], None]) -> int:
        try:
            with warnings.catch_warnings(record=True) as caught, self.progress.show(), self.cleanup:
                self.cleanup.enter_context(connect_scheduler(self.batch.scheduler))
                warnings.simplefilter("default", UserWarning)
                self.progress.step("reading")
                work(self)
        except typer.BadParameter:
            raise
        except KeyboardInterrupt as interrupt:
            self.end_early(
                f"{self.source}: interrupted", get_exit_status([*interrupt.args, signal.SIGINT][0])
            )
        except Exception as error:
            self.end_early(explain(error, self.source), FAILED)
        else:
            self.print_report()
            self.report["warnings"] = list(
                dict.fromkeys(rewrite_keywords(str(each.message)) for each in caught)
            )
            for message in self.report["warnings"]:
                complain(f"{self.source}: {message}", "warning")
        if self.status:
            complain(self.report["error"])
        return self.status

    def print_report(self) -> None:
        """Print the lines of the report that have not been printed."""
        lines = {"input": self.source, "device": self.batch.device} | self.report
        for title, value in () if self.batch.as_json else lines.items():
            if title not in self._printed:
                self._printed.add(title)
                _print(make_printable(value if title == "input" else format_section(title, value)))


def _print(text: str) -> None:
    with suppress(OSError):  # A closed terminal or pipe must not cost the results.
        print(text, flush=True)


def _move(array: Any, device: Any) -> Any:
    if not hasattr(array, "map_blocks"):
        return gs.to_device(array, device)
    meta = gs.to_device(array._meta, device)
    return array if type(meta) is type(array._meta) else array.map_blocks(gs.to_device, device, meta=meta)


def _name_inputs(sources: list[str]) -> list[str]:
    """Each input's name without its ending, numbered where several share one."""
    names: dict[str, str] = {}
    for source in sources:
        stem = name = split_name(source)[0].strip(".") or "input"
        number = 1
        while name.casefold() in names:  # Some file systems ignore letter case.
            number += 1
            name = f"{stem}-{number}"
        names[name.casefold()] = name
    return list(names.values())
