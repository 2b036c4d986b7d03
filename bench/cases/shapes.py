"""Unusual layouts, types and parameters, each beside the usual call on as many values."""

from functools import partial

import numpy as np

import gpushift as gs
from bench.jobs import blobs, photo
from bench.timing import Case


def cases(setting):
    side = 64 if setting.quick else 1024
    colour = photo(2 * side * side)[:side, :side].copy()
    plane = colour[..., 1].astype(np.float32)
    small = colour[: side // 2, : side // 2].copy()
    points = blobs(side * side // 2)
    uniform = np.random.default_rng(0).uniform(-20, 20, points.shape)
    clumped = np.where(np.arange(len(points))[:, None] % 10, points[:1] + points * 1e-4, points)

    def family(title, function, usual, *variants):
        for name, host, options, *view in variants:
            data = view[0](setting.array(host)) if view else setting.array(host)
            peers = {"the usual call": partial(function, setting.array(usual))}
            yield Case(f"{title}, {name}", partial(function, data, **options), peers)

    def strided(array):
        return array[::2]

    layouts = [
        ("every other row", plane.repeat(2, 0), {}, strided),
        ("transposed", plane, {}, lambda array: array.T),
        ("batch of 32×32", plane.reshape(-1, 32, 32), {"channel_axis": None}),
        ("8 bands", plane.reshape(side // 2, -1, 8), {"channel_axis": -1}),
        ("64 bands", plane.reshape(side // 8, -1, 64), {"channel_axis": -1}),
        ("4 columns", plane.reshape(-1, 4), {}),
        ("4 rows", plane.reshape(4, -1), {}),
        ("a signal", plane.ravel(), {}),
    ]
    blurs = [(f"σ = {sigma:,}", plane, {"sigma": sigma}) for sigma in (400, 10**6)]
    blurs += [("masked", plane, {"mask": setting.array(plane > 60)}), ("float16", plane.astype("f2"), {})]
    yield from family("blur", partial(gs.blur, sigma=5), plane, *layouts, *blurs)
    colours = [
        ("BGR view of RGB uint8", colour, {}, lambda array: array[..., ::-1]),
        ("masked RGB uint8", colour, {"mask": setting.array(plane > 60)}),
    ]
    # A tensor has no reversed views.
    yield from family("blur", partial(gs.blur, sigma=5), colour, *colours[setting.library != "numpy" :])
    yield from family("ranklets", partial(gs.ranklets, size=8), plane, *layouts)

    depths = [
        ("channels first", np.moveaxis(small, 2, 0).copy(), {}),
        ("float64", small.astype("f8"), {}),
        ("uint16", small.astype("u2"), {}),
        ("masked", small, {"mask": setting.array(small[..., 1] > 60)}),
    ]
    filtered = partial(gs.mean_shift_filter, spatial_radius=7, color_radius=20)
    yield from family("mean_shift_filter", filtered, small, *depths)
    yield from family("segment", gs.segment, small, *depths)

    clouds = [
        ("every other row", points.repeat(2, 0), {}, strided),
        ("float32", points.astype("f4"), {}),
        ("uniform", uniform, {}),
        ("clumped", clumped, {}),
        ("bandwidth 0.1", points, {"bandwidth": 0.1}),
        ("bandwidth 100", points, {"bandwidth": 100}),
    ]
    yield from family("kde", gs.kde, points, *clouds)
    yield from family("mean_shift", gs.mean_shift, points, *clouds)
