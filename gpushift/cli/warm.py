"""Compiling the usual kernels ahead of their first use, by running each job on a small input."""

import sys
import time
from collections.abc import Callable
from typing import Literal

import numpy as np

import gpushift as gs
from gpushift.backend.libraries import Array

_SIDE, _POINTS = 96, 3000


def warm_caches() -> None:
    rng = np.random.default_rng(0)
    squares = np.kron(rng.integers(0, 240, (_SIDE // 16, _SIDE // 16, 3)), np.ones((16, 16, 1)))
    photo = (squares + rng.integers(0, 16, squares.shape)).astype(np.uint8)
    images: list[Array] = [
        photo,
        photo[..., 0].copy(),
        photo[..., 0].astype(np.uint16) * 200,
        photo.astype(np.float32),
    ]
    blobs = rng.normal(size=(_POINTS, 3)) + 8 * rng.integers(0, 2, (_POINTS, 1))
    points = [blobs[:, :axes].astype(dtype) for axes in (1, 2, 3) for dtype in (np.float32, np.float64)]
    jobs: dict[str, tuple[Callable[[Array], object], list[np.ndarray]]] = {
        "blur": (lambda image: [gs.blur(image, sigma) for sigma in (1, 8)], images),
        "ranklets": (lambda image: gs.ranklets(image, [4, 8, 16]), images[:2]),
        "mean_shift_filter": (lambda image: gs.mean_shift_filter(image, 10, 20), images[:2]),
        "segment": (gs.segment, images),
        "segment_objects": (lambda image: gs.segment_objects(image).table(), images[1:3]),
        "kde": (lambda sample: gs.kde(sample).modes(), points),
        "mean_shift": (lambda sample: [gs.mean_shift(sample), gs.mean_shift(sample, 3)], points[2:]),
        "Tracker": (lambda frame: gs.Tracker(frame, [[20, 20, 30, 30]]).update(frame), images[:2]),
    }
    devices: list[Literal["cpu", "cuda"]] = ["cpu", "cuda"] if gs.info()["gpus"] else ["cpu"]
    for device in devices:
        for name, (run, inputs) in jobs.items():
            start = time.perf_counter()
            for host in inputs:
                run(gs.to_device(host, device))
            print(f"{name} on {device}: ready in {time.perf_counter() - start:.1f} s", file=sys.stderr)
