"""`mean_shift` without a bandwidth, beside fast_hdbscan on the CPU and a plain torch recipe on tensors."""

from functools import cache, partial
from importlib.util import find_spec

import gpushift as gs
from bench.cases.clustering import shift_with_torch
from bench.points import blobs, embeddings
from bench.timing import Case


def cases(setting):
    size = (lambda count: max(count // 1000, 100)) if setting.quick else int
    most = 1e5 if setting.library == "portable" else 1e6 if setting.device == "cuda" else 1e7
    jobs = [(1_000, 2, None), (20_000, 16, 15), (300_000, 3, 30), (1_000_000, 3, None), (10_000_000, 3, None)]
    for count, axes, target in (job for job in jobs if job[0] <= most):
        points, peers = cache(lambda count=count, axes=axes: setting.array(blobs(size(count), axes))), {}
        if setting.library == "portable":
            peers, target = {"torch": partial(_call, _torch_defaults, points)}, None
        elif setting.device == "cpu" and count <= 300_000 and find_spec("fast_hdbscan"):
            import fast_hdbscan

            fast_hdbscan.HDBSCAN().fit(blobs(2_000, axes))  # Compiles.
            peers = {"fast_hdbscan": partial(fast_hdbscan.HDBSCAN().fit, blobs(size(count), axes))}
        name = f"mean_shift with defaults, {count:,} × {axes}"
        yield Case(name, partial(_call, gs.mean_shift, points), peers, target_ratio=target)

    for count, axes, clusters in [(100_000, 32, 12), (1_000_000, 64, 100), (1_000_000, 64, 10_000)]:
        if count <= most:
            make = partial(embeddings, size(count), axes, clusters)
            vectors = cache(lambda make=make: setting.array(make()))
            name = f"mean_shift with defaults, {count:,} embeddings × {axes} in {clusters:,} clusters"
            yield Case(name, partial(_call, partial(gs.mean_shift, metric="cosine"), vectors))


def _call(function, make_input):
    return function(make_input())


def _torch_defaults(points):
    """scikit-learn's recipe at its quickest: a sample's bandwidth, bin seeds, and the nearest centre."""
    import torch

    sample = points[:2_000]
    bandwidth = float(torch.cdist(sample, sample).kthvalue(max(len(sample) // 10, 2)).values.mean())
    ends = shift_with_torch((points / bandwidth).round().unique(dim=0) * bandwidth, points, bandwidth)
    ends = ends[ends.isfinite().all(1)]
    centres = ends[~(torch.cdist(ends, ends) <= bandwidth).tril(-1).any(1)]
    return torch.cdist(points, centres).argmin(1)
