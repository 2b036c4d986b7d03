"""`gpushift density`"""

from typing import Annotated, Literal

import typer

from gpushift.cli import options
from gpushift.cli.jobs import Batch, Job
from gpushift.cli.options import option
from gpushift.cli.preload import preload_modules

Kernel = Literal[
    "gaussian", "epanechnikov", "biweight", "triweight", "triangular", "uniform", "cosine", "exponential"
]


def density(
    tables: options.Tables,
    output: options.Folder = options.RESULTS,
    columns: options.Columns = None,
    weights: options.Weights = None,
    bandwidth: Annotated[
        str,
        option(
            "A width in the data's units, one a column, or scott, silverman, sj, isj, lscv or plugin.", "H"
        ),
    ] = "auto",
    kernel: Annotated[Kernel, option("The kernel's shape.")] = "gaussian",
    metric: Annotated[
        Literal["euclidean", "haversine"],
        option("haversine takes latitude, longitude in degrees, and a bandwidth in km."),
    ] = "euclidean",
    transform: Annotated[
        str | None,
        option(
            "auto, log, asinh or none, for all columns or each. [default: auto, or none with --bandwidth]",
            "NAME",
        ),
    ] = None,
    adaptive: options.Adaptive = False,
    shape: Annotated[
        str | None, option("The grid's nodes, for all columns or each. [default: auto]", "N")
    ] = None,
    bounds: Annotated[str | None, option("The grid's ends for each column.", "LOW,HIGH[,LOW,HIGH]")] = None,
    boundary: Annotated[
        Literal["reflect", "periodic"] | None, option("Reflect the mass at the bounds, or wrap it around.")
    ] = None,
    levels: Annotated[str, option("The shares of the mass that the contours hold.", "P,P")] = "0.5,0.95",
    min_height: Annotated[
        float | None,
        option(
            "List every mode down to this share of the highest. [default: those that are not chance]", "SHARE"
        ),
    ] = None,
    grid: Annotated[
        Literal["csv", "tif", "npz"] | None,
        option("The grid's format. [default: csv for one column, tif for two, npz for three]"),
    ] = None,
    crs: Annotated[
        str | None, option("The coordinate system of grid.tif, such as EPSG:32633.", "CODE")
    ] = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Map the density of one to three columns of a table.

    Writes density.png, the grid, contours.csv and modes.csv. Each of several tables gets a folder of its
    own.

    \b
    Examples:
      gpushift density sightings.csv --columns x,y -o out
      gpushift density quakes.csv --columns lat,lon --metric haversine -o out
      gpushift density sales.csv --columns price --weights units --bandwidth 2.5 -o out
    """
    reading = {
        "weights": weights,
        "separator": separator,
        "decimal": decimal,
        "header": header,
        "encoding": encoding,
        "sheet": sheet,
    }
    ends = options.parse_numbers(bounds, "--bounds", (2, 4, 6)) if bounds else []
    settings = {
        "bandwidth": options.parse_word_or_numbers(bandwidth, "--bandwidth"),
        "kernel": kernel,
        "metric": metric,
        "transform": _parse_transform(transform),
        "adaptive": adaptive,
        "shape": shape and options.parse_one_or_each(shape, "--shape"),
        "bounds": list(zip(ends[::2], ends[1::2], strict=True)) or None,
        "boundary": boundary,
    }
    fractions = options.parse_numbers(levels, "--levels")
    if not all(0 < fraction < 1 for fraction in fractions):
        raise typer.BadParameter(f"give shares between 0 and 1, not {levels!r}", param_hint="--levels")

    def work(job: Job) -> None:
        from gpushift.cli.inputs import read_input_table

        with preload_modules(job.source, "gpushift.cli.density_job", "scipy.fft", "scipy.ndimage"):
            table = read_input_table(job, columns, **reading)
        from gpushift.cli.density_job import map_density

        map_density(job, table, settings, fractions, min_height, grid, crs)

    Batch("density", tables, output, device, overwrite, as_json, scheduler).run(work)


def _parse_transform(text: str | None) -> str | list[str | None] | None:
    if text is None:
        return "default"
    words = [word.strip().lower() for word in text.split(",")]
    if not set(words) <= {"auto", "log", "asinh", "none"}:
        raise typer.BadParameter(f"give auto, log, asinh or none, not {text!r}", param_hint="--transform")
    names = [None if word == "none" else word for word in words]
    return names if len(names) > 1 else names[0]
