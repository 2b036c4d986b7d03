"""Peak memory on data that is made as it is read. Each job runs in a fresh process, on Dask's threads.

python -m bench.large
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from functools import cache

import dask.array as da
import numpy as np
import zarr

import gpushift as gs
from bench import results

SIDE, POINTS = 20_000, 10**9
TILE, ROWS = 2048, 2_000_000
LIMITS_GB = {"blur": 2, "mean_shift_filter": 2, "segment": 8, "kde": 1}


@cache
def _mosaic():
    from skimage import data

    photos = [load()[:300, 20:420] for load in (data.astronaut, data.coffee, data.chelsea, data.rocket)]
    return np.vstack([np.hstack(photos[:2]), np.hstack(photos[2:])])


def raster(side, tile=TILE):
    """RGB photos side by side, so that every tile has the detail of a real one."""

    def block(block_info):
        rows, columns, _ = (np.arange(*span) for span in block_info[None]["array-location"])
        return _mosaic().take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")

    chunks = da.core.normalize_chunks((tile, tile, 3), (side, side, 3))
    return da.map_blocks(block, chunks=chunks, dtype=np.uint8, meta=np.empty((0, 0, 0), np.uint8))


def cloud(count, rows=ROWS):
    """Two normal blobs in the plane, at (0, 0) and (5, 5), of which the first has three quarters."""

    def block(block_id):
        points = np.random.default_rng(block_id).standard_normal((rows, 2))
        points[::4] += 5
        return points

    return da.map_blocks(block, chunks=((rows,) * (count // rows), (2,)), dtype=float, meta=np.empty((0, 0)))


def _stored(array, folder):
    store = zarr.create_array(
        folder, shape=array.shape, chunks=array.chunksize, dtype=array.dtype, compressors=None
    )
    array.store(store, lock=False)
    return store


def _filtered(function, side, folder):
    """Filter into a Zarr store, and compare a corner where four tiles meet with the in-memory result."""
    image, corner = raster(side), np.s_[: TILE + 100, : TILE + 100]
    expected = function(image[: TILE + 200, : TILE + 200].compute())[corner]
    np.testing.assert_array_equal(_stored(function(image), folder)[corner], expected)
    return {}


def run(job, shrink):
    side, count = SIDE // shrink, POINTS // shrink**2
    size = f"{side:,} × {side:,} RGB"
    with tempfile.TemporaryDirectory() as folder:
        if job == "blur":
            found = _filtered(lambda image: gs.blur(image, 10), side, folder)
        elif job == "mean_shift_filter":
            found = _filtered(lambda image: gs.mean_shift_filter(image, 10, 20), side, folder)
        elif job == "segment":
            regions = gs.segment(raster(side))
            _stored(regions.labels, folder)
            found = {"regions": regions.count}
        else:
            size, density = f"{count:,} 2-D points", gs.kde(cloud(count))
            found = {"grid": density.values.shape, "highest_mode": density.modes(0.1)[0].round(3).tolist()}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"name": job, "input": size, "limit_gb": LIMITS_GB[job], "peak_gb": round(peak / 1e9, 2), **found}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.large", description=__doc__)
    parser.add_argument("--job", choices=LIMITS_GB, help="run one job in this process; saves nothing")
    parser.add_argument(
        "--shrink", type=int, default=1, help="divide the side by this, up to 8; saves nothing"
    )
    options = parser.parse_args()
    if options.job:
        return print(json.dumps(run(options.job, options.shrink), ensure_ascii=False))
    jobs = []
    for job in LIMITS_GB:
        command = [sys.executable, "-m", "bench.large", "--job", job, "--shrink", str(options.shrink)]
        jobs.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
        print(jobs[-1], flush=True)
    return None if options.shrink > 1 else results.save("large", {"jobs": jobs})


if __name__ == "__main__":
    main()
