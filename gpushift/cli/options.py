"""The options that several commands share, and parsers for their values."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def option(help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, **settings)


def parse_numbers(text: str, name: str, counts: tuple[int, ...] | None = None) -> list[float]:
    """The finite numbers in text such as "3,4.5"."""
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)) or (counts and len(values) not in counts):
        amount = " or ".join(map(str, counts or ())) or "one or more"
        raise typer.BadParameter(f"give {amount} numbers, with commas between, not {text!r}", param_hint=name)
    return values


def parse_one_or_each(text: str, name: str) -> Any:
    """One number, or a list with one for each axis."""
    values = parse_numbers(text, name)
    return values[0] if len(values) == 1 else values


def parse_word_or_numbers(text: str, name: str) -> Any:
    return text if text.isalpha() else parse_one_or_each(text, name)


def parse_channel_axis(text: str) -> Any:
    try:
        return {"auto": "auto", "none": None}[text] if text in ("auto", "none") else int(text)
    except ValueError:
        raise typer.BadParameter(
            f"give a number or none, not {text!r}", param_hint="--channel-axis"
        ) from None


EARTH_RADIUS_KM = 6371.0088  # The mean, for --metric haversine.
RESULTS = Path("results")

Images = Annotated[
    list[str],
    typer.Argument(metavar="IMAGE...", help="Photos, TIFF stacks, GDAL rasters, NIfTI, Zarr or .npy."),
]
Tables = Annotated[
    list[str],
    typer.Argument(
        metavar="TABLE...", help="CSV, TSV, Parquet, Feather, .xlsx or .npy files, Parquet folders or Zarr."
    ),
]
Folder = Annotated[Path, option("The folder for the results.", "DIR", "-o", "--output")]
FolderOrFile = Annotated[
    Path, option("The folder for the results or, for one image, a file's name.", "PATH", "-o", "--output")
]
Device = Annotated[Literal["auto", "cpu", "cuda"], option("Where to compute. auto takes a GPU that works.")]
Scheduler = Annotated[str | None, option("Compute on the Dask cluster at this address.", "ADDRESS")]
Overwrite = Annotated[bool, option("Replace earlier results.", None, "--overwrite", "--force")]
AsJson = Annotated[bool, option("Print the report as JSON.", None, "--json")]

Mode = Annotated[
    Literal["reflect", "mirror", "nearest", "wrap", "constant"], option("What lies past the edge.")
]
Volume = Annotated[bool, option("Take the pages as slices of a volume.", None, "--volume")]
ChannelAxis = Annotated[
    str, option("The axis of the bands if the file names none, or none for a stack.", "AXIS")
]
Alpha = Annotated[
    bool | None,
    option("Whether the last band is transparency, if it is in doubt.", None, "--alpha/--no-alpha"),
]
Bands = Annotated[bool, option("Take the files as the bands of one scene.", None, "--bands")]

Columns = Annotated[
    str | None, option("Names, or numbers from 1, such as x,y. Default: the numeric columns.", "NAMES")
]
Weights = Annotated[str | None, option("The column of weights.", "NAME")]
Adaptive = Annotated[bool, option("Widen the kernel where points are sparse.", None, "--adaptive")]
Separator = Annotated[
    str | None, option("comma, semicolon, tab, pipe, space or none, if it is in doubt.", "NAME")
]
Decimal = Annotated[Literal["point", "comma"] | None, option("The decimal mark, if it is in doubt.")]
Header = Annotated[int | None, option("The line with the names, or 0 for none, if it is in doubt.", "LINE")]
Encoding = Annotated[str | None, option("Needed unless it is UTF-8, UTF-16 or Windows-1252.", "NAME")]
Sheet = Annotated[str | None, option("A workbook's sheet, by name or number. Default: the first.", "NAME")]
