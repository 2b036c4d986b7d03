"""The table of an image's regions, from its tiles' tables."""

import numpy as np

from gpushift.backend.arrays import cast, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.core.values import as_array
from gpushift.distributed.segmentation.blocks import describe_layout
from gpushift.distributed.tiles import Tile
from gpushift.segmentation.table import RegionTable, measure_regions


def compact_labels(labels: Array) -> tuple[np.ndarray, Array]:
    """The regions in a (*spatial, 1) block of labels, and each pixel's index among them or -1."""
    xp = namespace(labels)
    flat = xp.reshape(labels, (-1,))
    run_labels = [flat[:1], flat[1:][flat[1:] != flat[:-1]]]
    regions = xp.sort(xp.unique_values(xp.concat([xp.full_like(flat[:1], -1), *run_labels])))
    rows = cast(xp.searchsorted(regions, flat), xp.int32) - 1
    return to_host(regions)[1:], xp.reshape(rows, labels.shape[:-1])  # synchronize


def measure_tile_regions(tile: Tile, block: Array, labels: Array) -> RegionTable:
    """The parts of regions that lie in the tile, with the whole image's labels and coordinates."""
    regions, rows = compact_labels(labels)
    table = measure_regions(rows, np.array([len(regions)]), as_array(block, "image"), describe_layout(block))
    for axis, start in zip("zyx"[-len(tile.origin) :], tile.origin, strict=True):
        for name in ("centroid", "min", "max"):
            table[f"{name}_{axis}"] = table[f"{name}_{axis}"] + start
    return table | {"label": regions}


def combine_tables(parts: list[RegionTable], count: int) -> RegionTable:
    """All columns but the label. Extremes are reduced, and the others are means weighted by area."""
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    labels, areas = columns.pop("label"), columns.pop("area")
    table: RegionTable = {"area": np.bincount(labels, areas, count).astype(np.int64)}
    for name, values in columns.items():
        if name.startswith(("min", "max")):
            table[name] = np.zeros(count, values.dtype)
            table[name][labels] = values
            (np.minimum if name.startswith("min") else np.maximum).at(table[name], labels, values)
        else:
            table[name] = np.bincount(labels, values * areas, count) / table["area"]
    return table
