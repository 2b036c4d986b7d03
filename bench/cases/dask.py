"""Dask arrays on Dask's threads, beside the in-memory call on the same cores.

The chunks are in memory before the clock starts, and the results are left in chunks, as on a cluster.
"""

from functools import partial

import gpushift as gs
from bench.timing import Case


def cases(setting):
    if setting.device != "cpu" or setting.library != "numpy":
        return
    from bench.large import cloud, raster

    def image(side, tile):
        return raster(*((256, 128) if setting.quick else (side, tile))).persist()

    def points(count, rows):
        return cloud(*((40_000, 10_000) if setting.quick else (count, rows))).persist()

    large, small, many = image(8192, 2048), image(3000, 1500), points(32_000_000, 4_000_000)
    jobs = [
        ("blur, sigma 10", partial(gs.blur, sigma=10), large),
        ("blur, sigma 10", partial(gs.blur, sigma=10), small),
        ("box_blur, radius 5", partial(gs.box_blur, radius=5), large),
        ("ranklets, size 8", partial(gs.ranklets, size=8), large[..., 1].persist()),
        (
            "mean_shift_filter, radii 10 and 20",
            partial(gs.mean_shift_filter, spatial_radius=10, color_radius=20),
            small,
        ),
        ("segment", lambda data: gs.segment(data).labels, small),
        ("kde", lambda data: gs.kde(data).values, many),
        ("kde, bandwidth 0.1", lambda data: gs.kde(data, 0.1).values, many),
        (
            "mean_shift, bandwidth 2",
            lambda data: gs.mean_shift(data, 2.0).labels,
            points(4_000_000, 1_000_000),
        ),
        (
            "mean_shift, bandwidth 2",
            lambda data: gs.mean_shift(data, 2.0).labels,
            points(16_000_000, 2_000_000),
        ),
    ]
    for name, call, lazy in jobs:
        size = "×".join(f"{length:,}" for length in lazy.shape)
        peers = {"in memory": partial(call, lazy.compute())}
        yield Case(
            f"{name}, {size} in {lazy.npartitions} chunks", partial(_run_to_chunks, call, lazy), peers, 0.7
        )


def _run_to_chunks(call, lazy):
    import dask

    with dask.config.set(num_workers=gs.info()["workers"]):
        return dask.persist(call(lazy), traverse=False)
