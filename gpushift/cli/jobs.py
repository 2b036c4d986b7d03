"""Running a command on each of its inputs, and reporting what it chose, found and wrote."""

import json
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

import gpushift as gs
from gpushift.cli.errors import complain, explain, printable
from gpushift.cli.progress import Progress
from gpushift.cli.scheduler import connected
from gpushift.io.files import IMAGE_SUFFIXES, is_store
from gpushift.io.outputs import identities, staged

INTERRUPTED = 130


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

    def run(self, work: Callable[["Job"], None], also_read: Iterable[Path] = ()) -> None:
        """Do `work` for each source, carrying on past those that fail, and exit."""
        if self.scheduler and self.device == "auto":  # This machine's GPU says nothing of the workers'.
            self.device = "cpu"
        self.device = "cpu" if gs.to_device([0], self.device).device == "cpu" else "cuda"
        # Replacing a store would also lose an input that lies inside it.
        around = [folder for source in self.sources for folder in Path(source).resolve().parents]
        self.inputs = identities([*self.sources, *also_read, *filter(is_store, around)])
        reports, status = [], 0
        for index, (source, name) in enumerate(zip(self.sources, _distinct_names(self.sources), strict=True)):
            place = f"{index + 1}/{len(self.sources)} " if len(self.sources) > 1 else ""
            job = Job(self, source, name, Progress(place + Path(source).name))
            reports.append(job.report)
            status = max(status, job.attempt(work))
            if status == INTERRUPTED:
                break
        if self.as_json:
            print(json.dumps({"command": self.command, "device": self.device, "results": reports}, indent=2))
        raise typer.Exit(status)


class Job:
    """The work on one input."""

    def __init__(self, batch: Batch, source: str, name: str, progress: Progress) -> None:
        self.batch, self.source, self.name, self.progress = batch, source, name, progress
        self.report: dict[str, Any] = {"input": source}
        self.interrupted = False
        self.cleanup = ExitStack()
        self._printed: set[str] = set()

    @property
    def folder(self) -> Path:
        """Where results with fixed names go: each of several inputs has a folder of its own."""
        output = self.batch.output
        if output.suffix.lower() in (*IMAGE_SUFFIXES, ".csv", ".mp4") and not output.is_dir():
            raise typer.BadParameter(f"give a folder, not a file's name like {output}", param_hint="-o")
        return output / self.name if len(self.batch.sources) > 1 else output

    def image_target(self, suffix: str) -> Path:
        """The file that -o names, or one in that folder, named after the input and the command."""
        output = self.batch.output
        if (output.is_dir() and not is_store(output)) or output.suffix.lower() not in IMAGE_SUFFIXES:
            return output / f"{self.name}-{self.batch.command}{suffix}"
        if len(self.batch.sources) > 1:
            raise typer.BadParameter("give a folder for several inputs", param_hint="-o")
        return output

    def on_device(self, array: Any) -> Any:
        return None if array is None else _moved(array, self.batch.device)

    def on_host(self, array: Any) -> Any:
        return _moved(array, "cpu")

    def note(self, section: str, **values: Any) -> None:
        """Add to the report's `read`, `parameters` or `found`."""
        kept = {name: _plain(value) for name, value in values.items() if value is not None}
        self.report.setdefault(section, {}).update(kept)

    @contextmanager
    def writing(self, folder: Path, *names: str) -> Iterator[Path]:
        """Claim the outputs before the work, and yield where to write them."""
        with staged(folder, names, overwrite=self.batch.overwrite, inputs=self.batch.inputs) as stage:
            yield stage
        self.report["outputs"] = [str(folder / name) for name in names]

    def attempt(self, work: Callable[["Job"], None]) -> int:
        try:
            with warnings.catch_warnings(record=True) as caught, self.progress.shown(), self.cleanup:
                self.cleanup.enter_context(connected(self.batch.scheduler))
                warnings.simplefilter("default", UserWarning)
                self.progress.step("reading")
                work(self)
        except typer.BadParameter:
            raise
        except (Exception, KeyboardInterrupt) as error:
            failed = isinstance(error, Exception)
            message = (
                explain(error, self.source) if isinstance(error, Exception) else f"{self.source}: interrupted"
            )
            self.report["error"] = message
            complain(message)
            return 1 if failed else INTERRUPTED
        self.print_news()
        self.report["warnings"] = list(dict.fromkeys(str(warning.message) for warning in caught))
        for message in self.report["warnings"]:
            complain(f"{self.source}: {message}", "warning")
        return INTERRUPTED if self.interrupted else 0

    def print_news(self) -> None:
        """Print the lines of the report that have not been printed."""
        lines = {"input": self.source, "device": self.batch.device} | self.report
        for title, value in () if self.batch.as_json else lines.items():
            if title not in self._printed:
                self._printed.add(title)
                print(
                    printable(value if title == "input" else f"  {title:<12}{_worded(value, top=True)}"),
                    flush=True,
                )


def _moved(array: Any, device: Any) -> Any:
    if not hasattr(array, "map_blocks"):
        return gs.to_device(array, device)
    meta = gs.to_device(array._meta, device)
    return array if type(meta) is type(array._meta) else array.map_blocks(gs.to_device, device, meta=meta)


def _distinct_names(sources: list[str]) -> list[str]:
    """Each input's name without its ending, numbered where several share one."""
    names: dict[str, str] = {}
    for source in sources:
        stem = name = Path(source).stem.strip(".") or "input"
        number = 1
        while name.casefold() in names:  # Some file systems ignore letter case.
            number += 1
            name = f"{stem}-{number}"
        names[name.casefold()] = name
    return list(names.values())


def _plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _worded(value: Any, top: bool = False) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name.replace('_', ' ')} {_worded(item)}" for name, item in value.items())
    if isinstance(value, list):
        items = ", ".join(map(_worded, value[:12])) + (", ..." if len(value) > 12 else "")
        return items if top else f"[{items}]"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return (
            f"{value:.1f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
        )  # Map coordinates need every digit.
    return str(value)
