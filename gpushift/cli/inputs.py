"""Reading a job's input, and noting what was read and what was left out."""

import csv
import warnings
from typing import Any

import numpy as np

from gpushift import io
from gpushift.cli.jobs import Job
from gpushift.cli.scheduler import use_own_threads
from gpushift.io.files import identify_files

_MAX_LISTED_RANGES = 1000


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


def read_input_table(job: Job, columns: str | None, **options: Any) -> "io.Table":
    names = None if columns is None else next(csv.reader([columns], skipinitialspace=True), [])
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
        count = f"{len(missing):,} of {len(table.complete):,}"
        warnings.warn(
            f"left out {count} rows with missing values, first in {unit} {missing[0]:,}", stacklevel=2
        )
    return table


def _find_ranges(numbers: np.ndarray) -> np.ndarray:
    """The first runs of consecutive numbers, each as its first and its last."""
    numbers = np.sort(numbers)
    gaps = np.flatnonzero(np.diff(numbers) > 1)
    return np.c_[numbers[np.r_[0, gaps + 1]], numbers[np.r_[gaps, -1]]][:_MAX_LISTED_RANGES]
