"""Reading a job's input, and noting what was read."""

import csv
import warnings
from typing import Any

from gpushift import io
from gpushift.cli.jobs import Job
from gpushift.cli.scheduler import on_own_threads


def image_for(job: Job, channel_axis: Any) -> "io.Image":
    image = io.open_image(job.source, channel_axis=channel_axis, tiled=job.batch.scheduler is not None)
    if image.is_tiled and job.batch.scheduler is None:
        job.cleanup.enter_context(on_own_threads())
    pages, height, width, bands = image.colors.shape
    crs = image.geo.get("crs")
    job.note(
        "read",
        width=width,
        height=height,
        bands=bands,
        pages=pages if pages > 1 else None,
        type=image.pixels.dtype.name,
        tiles=getattr(image.pixels, "npartitions", None),
        missing_pixels=image.missing_pixels,
        crs=(":".join(crs.to_authority() or ()) or crs.to_wkt().split('"')[1]) if crs else None,
    )
    return image


def table_for(job: Job, columns: str | None, **options: Any) -> "io.Table":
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
    if table.missing_rows:
        share, first = f"{table.missing_rows:,} of {len(table.complete):,}", table.complete.argmin() + 1
        warnings.warn(
            f"left out {share} rows with missing values, first row {first:,} of the data", stacklevel=2
        )
    return table
