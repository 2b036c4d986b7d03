"""`gpushift cluster`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import gpushift as gs
from gpushift import io
from gpushift.cli import options
from gpushift.cli.jobs import Batch, Job
from gpushift.cli.options import option

if TYPE_CHECKING:
    from gpushift.cli.inputs import AnyTable

_SIGNIFICANCE = 0.05  # As in `mean_shift`, which takes too long to import for --help.


def cluster(
    tables: options.Tables,
    output: options.Folder = options.RESULTS,
    columns: options.Columns = None,
    weights: options.Weights = None,
    bandwidth: Annotated[
        str, option("A fixed window's radius in the data's units, or one a column.", "H")
    ] = "auto",
    n_clusters: Annotated[
        int | None, option("Keep this many clusters, the most persistent.", "N", "--clusters")
    ] = None,
    significance: Annotated[
        float, option("About the chance of a false cluster. A higher level finds more.", "P")
    ] = _SIGNIFICANCE,
    kernel: Annotated[
        Literal["epanechnikov", "gaussian", "biweight"], option("The density's kernel.")
    ] = "epanechnikov",
    standardize: Annotated[
        bool, option("Always scale each column to the same spread.", None, "--standardize")
    ] = False,
    metric: Annotated[
        Literal["euclidean", "cosine", "haversine"],
        option("haversine takes latitude, longitude in degrees, and a bandwidth in km."),
    ] = "euclidean",
    min_size: Annotated[int, option("Points of smaller clusters get the label -1.", "N")] = 1,
    labels: Annotated[
        Literal["basin", "nearest"], option("Label by the mode that a point climbs to, or the nearest.")
    ] = "basin",
    adaptive: options.Adaptive = False,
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
    """Group the rows of a table into clusters.

    Writes labels.csv, centers.csv and clusters.png. Each of several tables gets a folder of its own.

    \b
    Examples:
      gpushift cluster points.csv --columns x,y -o out
      gpushift cluster points.csv --clusters 4 -o out
      gpushift cluster shops.csv --columns lat,lon --metric haversine --bandwidth 2 -o out
    """
    reading = {
        "weights": weights,
        "separator": separator,
        "decimal": decimal,
        "header": header,
        "encoding": encoding,
        "sheet": sheet,
    }
    settings = {
        "n_clusters": n_clusters,
        "significance": significance,
        "kernel": kernel,
        "metric": metric,
        "min_size": min_size,
        "labels": labels,
        "adaptive": adaptive,
    }
    width = options.parse_word_or_numbers(bandwidth, "--bandwidth")
    if standardize and (metric != "euclidean" or width != "auto"):
        raise typer.BadParameter("--standardize goes with neither --metric nor --bandwidth")
    if not 0 < significance < 1:
        raise typer.BadParameter(f"--significance must be above 0 and below 1, not {significance:g}")
    if width != "auto" and (n_clusters is not None or significance != _SIGNIFICANCE):
        raise typer.BadParameter("--bandwidth goes with neither --clusters nor --significance")
    if n_clusters is not None and n_clusters < 1:
        raise typer.BadParameter(f"--clusters must be at least 1, not {n_clusters}")

    def work(job: Job) -> None:
        from gpushift.cli.inputs import read_input_table

        with job.stage(job.folder, "labels.csv", "centers.csv", "clusters.png") as stage:
            _cluster(
                job,
                read_input_table(job, columns, keep_cells=True, **reading),
                stage,
                width,
                standardize,
                settings,
            )

    Batch("cluster", tables, output, device, overwrite, as_json, scheduler).run(work)


def _cluster(
    job: Job, table: "AnyTable", stage: Path, bandwidth: Any, standardize: bool, settings: dict[str, Any]
) -> None:
    import numpy as np

    from gpushift.cli.labels import write_labels
    from gpushift.cli.pictures import save_figure
    from gpushift.plotting.clusters import plot_clusters
    from gpushift.plotting.figures import new_figure

    job.progress.step("clustering")
    points, on_earth = table.values, settings["metric"] == "haversine"
    sample: Any = getattr(table, "sample", points)  # It is in memory.
    # What a coordinate of 1 and a bandwidth of 1 are in the user's units.
    unit: Any = np.float64(1)
    length: Any = np.float64(1)
    if on_earth:
        if points.shape[1] != 2 or np.abs(points[:, 0]).max() > 90:
            raise ValueError("haversine needs --columns to be latitude, from -90 to 90, and then longitude")
        unit, length = np.degrees(unit), length * options.EARTH_RADIUS_KM
    elif standardize:
        low, high = np.quantile(sample, [0.1, 0.9], axis=0)  # Unlike a deviation, these ignore outliers.
        spread = np.where(high > low, high - low, np.ptp(sample, axis=0))
        unit = length = np.where(spread > 0, spread, 1)
    points = job.distribute(points / unit if on_earth or standardize else points)
    bandwidth = bandwidth if isinstance(bandwidth, str) else bandwidth / length
    found = gs.mean_shift(points, bandwidth, weights=job.distribute(table.weights), **settings)
    labels, centers, sizes = map(job.to_host, (found.labels, found.centers, found.sizes))
    centers = centers * unit
    job.note("parameters", bandwidth=found.bandwidth * length, **settings)
    job.note(
        "found",
        clusters=len(sizes),
        sizes=sizes[:100],
        unassigned=len(labels) - sizes.sum(),
        converged=found.converged,
    )
    if found.persistence is not None:
        least = np.min(gs.to_device(found.persistence, "cpu"), initial=np.inf)
        job.note("found", threshold=found.threshold, least_persistence=least if least < np.inf else None)

    job.progress.step("writing")
    write_labels(stage / "labels.csv", table, labels)
    named = zip(table.names, centers.T, strict=True)
    io.write_table(stage / "centers.csv", [("label", np.arange(len(sizes))), *named, ("size", sizes)])
    ax = (figure := new_figure()).add_subplot()
    shown = job.to_host(found.predict(job.to_device(sample / unit))) if hasattr(labels, "dask") else labels
    plot_clusters(
        sample, shown, centers, ax, table.names, bandwidth=found.bandwidth * length, is_on_sphere=on_earth
    )
    save_figure(figure, stage / "clusters.png")
