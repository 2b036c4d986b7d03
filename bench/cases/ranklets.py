"""`ranklets` beside ranking every window: with SciPy on the CPU, and with torch on its own devices."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import rankdata

import gpushift as gs
from bench.timing import Case, optional_peers

_VALUES_AT_ONCE = 1 << 16  # What SciPy ranks in one call. More falls out of the cache, and is slower.
_H100_MS = {8: 0.15, 64: 0.9}


def cases(setting):
    jobs = [
        ("1080p", (1080, 1920), dtype, size) for dtype in ("uint8", "float32") for size in (4, 8, 16, 32, 64)
    ]
    jobs += [
        ("97×131", (97, 131), "uint8", 6),
        ("481×643 RGB", (481, 643, 3), "uint8", 12),
        ("1001×1201", (1001, 1201), "uint16", 20),
        ("1001×1201", (1001, 1201), "float64", 10),
        ("701×903", (701, 903), "float64", 4),
        ("2001×1501", (2001, 1501), "int32", 14),
        ("100,000×5", (100_000, 5), "float32", 8),
        ("24 megapixels", (4000, 6000), "uint8", 10),
    ]
    for label, shape, dtype, size in jobs:
        on_gpu, portable = setting.device == "cuda", setting.library == "portable"
        if portable and not on_gpu:  # Kept short, as this path's cost grows with the window's area.
            shape = (min(shape[0], 4096 // size), min(shape[1], 8192 // size), *shape[2:])
            label = "×".join(map(str, shape))
        host = _photo(tuple(min(n, 24) for n in shape) if setting.quick else shape, dtype)
        plane = host.reshape(*host.shape[:2], -1)[..., 0]
        # A peer ranks only the windows of the first rows, and its time is scaled up.
        rows = min(len(plane), max(1, 2 ** (27 if on_gpu else 22) // (plane.shape[1] * size**2)))
        padded = np.pad(plane, (size // 2, size // 2 - 1), "symmetric")[: rows + size - 1]
        if on_gpu or portable:
            peers = optional_peers(_torch_peers, padded, size, setting.torch_device)
        else:
            peers = {"scipy.stats.rankdata": partial(_rank_with_scipy, padded, size)}
        yield Case(
            f"ranklets, {label} {dtype}, size {size}",
            partial(gs.ranklets, setting.array(host), size),
            peers,
            target_ratio=1 if portable else 2 if on_gpu else 200,
            target_ms=_H100_MS.get(size) if on_gpu and (label, dtype) == ("1080p", "uint8") else None,
            floor_bytes=host.nbytes + 12 * host.size,
            peer_scale=dict.fromkeys(peers, host.size / (rows * plane.shape[1])),
        )


def _photo(shape, dtype):
    """Smooth shapes under noise, since sorting takes less time on an image than on noise alone."""
    rng = np.random.default_rng(0)
    shapes = np.multiply.outer(*(np.sin(np.arange(n, dtype=np.float32) / 37) for n in shape[:2]))
    grey = (
        0.5 + 0.4 * shapes.reshape(shape[:2] + (1,) * len(shape[2:])) + 0.05 * rng.random(shape, np.float32)
    )
    return (grey * (np.iinfo(dtype).max if "int" in dtype else 1)).astype(dtype)


def _haar(size):
    top, left = np.indices((size, size)).reshape(2, -1) < size // 2
    return np.where(np.stack([left, top, left == top], 1), 4, -4).astype(np.float32) / size**4


def _rank_with_scipy(padded, size):
    windows, haar = sliding_window_view(padded, (size, size)), _haar(size)
    count = windows.shape[0] * windows.shape[1]
    step = max(1, _VALUES_AT_ONCE // size**2)

    def rank(start):
        some = windows[np.divmod(np.arange(start, min(start + step, count)), windows.shape[1])]
        return np.einsum("wp,po->wo", rankdata(some.reshape(len(some), -1), axis=1), haar, optimize=True)

    with ThreadPoolExecutor(gs.info()["workers"]) as pool:
        return np.concatenate(list(pool.map(rank, range(0, count, step))))


def _torch_peers(padded, size, device):
    import torch

    image = torch.from_numpy(padded.astype(np.promote_types(padded.dtype, np.float32))).to(device)
    haar = torch.from_numpy(_haar(size)).to(device)

    def windows():
        return image.unfold(0, size, 1).unfold(1, size, 1).reshape(-1, size**2)

    def by_sorting():
        values = windows()
        ordered = values.sort().values
        return (
            (torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)) / 2 @ haar
        )

    def by_comparing():
        values = windows()
        return sum(torch.sign(values - values[:, [place]]) for place in range(size**2)).float() / 2 @ haar

    return {"torch.sort": by_sorting} | ({"torch.sign": by_comparing} if size <= 8 else {})
