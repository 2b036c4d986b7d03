"""Reading a job's input, and noting what was read and what was left out."""

import csv
import os
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpushift import io
from gpushift.cli.jobs import Job
from gpushift.cli.scheduler import use_own_threads
from gpushift.io.files import identify_files
from gpushift.io.formats import identify

if TYPE_CHECKING:
    from gpushift.io.table.chunked import ChunkedTable

AnyTable: TypeAlias = "io.Table | ChunkedTable"

_MAX_LISTED_RANGES = 1000
_MAX_PARQUET_BYTES_AT_ONCE = 2**29  # Its columns take several times as much in memory.


def read_input_image(job: Job, **options: Any) -> "io.Image":
    batch = job.batch
    source = batch.band_files if batch.as_bands else job.source
    image = io.open_image(source, tiled=batch.scheduler is not None, **options)
    batch.inputs |= identify_files(image.metadata.get("files", ()))
    if image.is_tiled and batch.scheduler is None:
        job.cleanup.enter_context(use_own_threads())
    pages, height, width, bands = image.colors.shape
    crs = image.geo.get("crs")
    job.note(
        "read",
        width=width,
        height=height,
        bands=bands,
        alpha=image.has_alpha or None,
        pages=pages if pages > 1 else None,
        axes=image.axes if image.page_axes else None,
        type=image.pixels.dtype.name,
        tiles=getattr(image.pixels, "npartitions", None),
        missing_pixels=image.missing_pixels,
        crs=(":".join(crs.to_authority() or ()) or crs.to_wkt().split('"')[1]) if crs else None,
        voxel_size=image.voxel_size,
        voxel_unit=image.voxel_unit,
        **{name: getattr(image, name) or None for name in ("band_names", "band_units", "scales", "offsets")},
    )
    return image


def split_volumes(image: "io.Image", stack: Any, as_volume: bool) -> Any:
    """(pages, ...) as (volumes, slices, ...) if the pages are slices, so that no volume spans two times."""
    if stack is None or not as_volume or len(image.page_shape) < 2:
        return stack
    is_tiff = "tags" in image.metadata  # An array has been through the rule for `channel_axis` already.
    if is_tiff and not image.page_axes.endswith("Z") and image.channel_axis is None:
        fix = "pass --channel-axis with the place of the channels, or save it as ImageJ or OME-TIFF"
        raise ValueError(f"the file does not name the axes of its shape {image.pixels.shape}: {fix}")
    return stack.reshape(-1, image.page_shape[-1], *stack.shape[1:])


def read_input_table(job: Job, columns: str | None, **options: Any) -> "AnyTable":
    names = None if columns is None else next(csv.reader([columns], skipinitialspace=True), [])
    if _is_read_by_parts(job):
        return _read_chunked_table(job, names, options["weights"])
    table = io.read_table(job.source, names, **options)
    job.note(
        "read",
        rows=len(table.values),
        missing_rows=table.missing_rows,
        columns=table.names,
        weights=options["weights"],
        **table.dialect,
    )
    unit = "line" if "encoding" in table.dialect else "row"
    rows = {why: {"count": len(at), "ranges": _find_ranges(at)} for why, at in table.left_out_rows.items()}
    if rows or table.left_out_columns:
        job.note("left_out", columns=table.left_out_columns or None, **{f"{unit}s": rows or None})
    if (missing := table.left_out_rows.get("missing value")) is not None:
        _warn_of_missing_rows(len(missing), len(table.complete), f"{unit} {missing[0]:,}")
    return table


def _is_read_by_parts(job: Job) -> bool:
    if os.path.isdir(job.source):
        return True
    if not os.path.isfile(job.source) or identify(job.source).name != "parquet":
        return False
    is_large = os.path.getsize(job.source) > _MAX_PARQUET_BYTES_AT_ONCE and find_spec("dask") is not None
    return is_large or job.batch.scheduler is not None


def _read_chunked_table(job: Job, columns: Any, weights: str | None) -> "ChunkedTable":
    from gpushift.io.table.chunked import read_chunked_table

    if job.batch.scheduler is None:
        job.cleanup.enter_context(use_own_threads())
    table = read_chunked_table(job.source, columns, weights)
    rows, missing = table.values.shape[0], table.missing_rows
    parts = table.values.numblocks[0]
    job.note("read", rows=rows, missing_rows=missing, columns=table.names, weights=weights, parts=parts)
    if table.left_out_columns:
        job.note("left_out", columns=table.left_out_columns)
    if missing:
        _warn_of_missing_rows(missing, rows + missing, f"row {table.first_missing:,}")
    return table


def _warn_of_missing_rows(count: int, total: int, first: str) -> None:
    warnings.warn(f"left out {count:,} of {total:,} rows with missing values, first in {first}", stacklevel=3)


def _find_ranges(numbers: np.ndarray) -> np.ndarray:
    """The first runs of consecutive numbers, each as its first and its last."""
    numbers = np.sort(numbers)
    gaps = np.flatnonzero(np.diff(numbers) > 1)
    return np.c_[numbers[np.r_[0, gaps + 1]], numbers[np.r_[gaps, -1]]][:_MAX_LISTED_RANGES]
