"""Mean-shift clustering beside scikit-learn and mlpack on the CPU, and beside torch on the GPU."""

from functools import cache, partial
from importlib.util import find_spec

import gpushift as gs
from bench.points import blobs, embeddings
from bench.timing import Case


def cases(setting):
    size = (lambda count: max(count // 1000, 100)) if setting.quick else int
    if setting.device == "cuda" or setting.library == "portable":
        yield from _beside_torch(setting, size)
    else:
        yield from _beside_scikit_learn(setting, size)
    for count, axes in [
        (1_000, 2),
        (5_000, 3),
        (100_000, 2),
        (1_000_000, 2),
        (10_000_000, 2),
        (1_000_000, 3),
        (10_000_000, 3),
    ]:
        if count <= (1e5 if setting.library == "portable" else 1e6 if setting.device == "cuda" else 1e7):
            points = cache(lambda count=count, axes=axes: setting.array(blobs(size(count), axes)))
            peers = (
                {"torch": lambda points=points: _torch_defaults(points())}
                if setting.library == "portable"
                else {}
            )
            yield Case(
                f"mean_shift with defaults, {count:,} × {axes}",
                lambda points=points: gs.mean_shift(points()),
                peers,
                target_ratio=1 if peers else None,
            )


def _fit(estimator, points, **options):
    return lambda: estimator(**options).fit(points)


def _beside_scikit_learn(setting, size):
    from sklearn.cluster import MeanShift, estimate_bandwidth

    # A bandwidth of None is the default's value, found beforehand. The peer climbs from a share of the seeds.
    for count, axes, bandwidth, share, *clusters in [
        (3_000, 3, None, 3),
        (3_000, 2, 1.0, 8),
        (30_000, 3, None, 60),
        (30_000, 3, 1.0, 150),
        (300, 2, None, 1),
        (10_000, 20, 7.0, 50),
        (10_000, 20, 7.0, 100, 1),
        (4_000, 64, 11.0, 20),
    ]:
        host = blobs(size(count), axes, *clusters)
        bandwidth = bandwidth or float(gs.estimate_bandwidth(host, n_samples=3_000))
        peers = {
            f"scikit-learn, n_jobs={jobs}": _fit(
                MeanShift, host, bandwidth=bandwidth, seeds=host[::share], n_jobs=jobs
            )
            for jobs in (1, -1)
        }
        if share == 3 and not setting.quick:
            MeanShift(bandwidth=1, n_jobs=-1).fit(host[:50])  # Starts its processes.
        yield Case(
            f"MeanShift, every point a seed, {count:,} × {axes}, bandwidth {bandwidth:.1f}"
            + ", one cluster" * len(clusters),
            _fit(gs.MeanShift, setting.array(host), bandwidth=bandwidth),
            peers,
            target_ratio=100 if count >= 3_000 else 2,
            peer_scale=dict.fromkeys(peers, share),
        )

    host = blobs(size(300_000), 3)
    peers = {"scikit-learn": _fit(MeanShift, host, bandwidth=2.5, bin_seeding=True)}
    if find_spec("mlpack"):
        import mlpack

        peers["mlpack"] = partial(
            mlpack.mean_shift, input_=host, radius=2.5, labels_only=True, copy_all_inputs=True
        )
    ours = _fit(gs.MeanShift, setting.array(host), bandwidth=2.5, bin_seeding=True)
    yield Case("MeanShift, bin seeds, 300,000 × 3", ours, peers, target_ratio=10)

    for count, axes, quantile in [(500, 2, 0.3), (10_000, 3, 0.3), (30_000, 2, 0.01), (5_000, 32, 0.3)]:
        host = blobs(size(count), axes)
        yield Case(
            f"estimate_bandwidth, {count:,} × {axes}, quantile {quantile}",
            partial(gs.estimate_bandwidth, setting.array(host), quantile=quantile),
            {"scikit-learn": partial(estimate_bandwidth, host, quantile=quantile, n_jobs=-1)},
            target_ratio=10,
        )

    for count, axes, target in [(300_000, 3, 30), (20_000, 16, 15)]:
        host, peers = blobs(size(count), axes), {}
        if find_spec("fast_hdbscan"):
            import fast_hdbscan

            peers["fast_hdbscan"] = _fit(fast_hdbscan.HDBSCAN, host)
        ours = partial(gs.mean_shift, setting.array(host))
        yield Case(f"mean_shift with defaults, {count:,} × {axes}", ours, peers, target_ratio=target)

    for count, clusters in [(1_000_000, 100), (1_000_000, 10_000)]:
        vectors = cache(
            lambda count=count, clusters=clusters: setting.array(embeddings(size(count), 64, clusters))
        )
        yield Case(
            f"mean_shift with defaults, {count:,} embeddings × 64 in {clusters:,} clusters",
            lambda vectors=vectors: gs.mean_shift(vectors(), metric="cosine"),
        )

    host = embeddings(size(100_000), 32)
    yield Case(
        "mean_shift with defaults, 100,000 embeddings × 32",
        partial(gs.mean_shift, setting.array(host), metric="cosine"),
        {"scikit-learn on 1% of them": _fit(MeanShift, host[: size(1_000)])},
        target_ratio=1,
    )


def _beside_torch(setting, size):
    import torch

    on_gpu = setting.device == "cuda"
    jobs = [(1_000_000, 3, 2.5, 2_000), (10_000, 3, 2.5, 1), (100_000, 32, 9.0, 50)]
    for count, axes, bandwidth, share in jobs if on_gpu else [(3_000, 3, 2.5, 1), (3_000, 32, 9.0, 1)]:
        host = blobs(size(count), axes)
        tensor = torch.from_numpy(host).float().to(setting.torch_device)
        yield Case(
            f"MeanShift, every point a seed, {count:,} × {axes}, bandwidth {bandwidth}",
            _fit(gs.MeanShift, setting.array(host), bandwidth=bandwidth),
            {"torch": partial(_torch_climb, tensor[::share], tensor, bandwidth)},
            target_ratio=2 if on_gpu else 1,
            target_ms=300 if count == 1_000_000 else None,
            floor_bytes=host.nbytes + 8 * len(host),
            peer_scale={"torch": share},
        )


def _torch_climb(seeds, points, bandwidth):
    import torch

    ends = []
    while len(seeds):
        inside = (torch.cdist(seeds, points) <= bandwidth).to(points.dtype)
        means = inside @ points / inside.sum(1, keepdim=True)
        moving = (means - seeds).norm(dim=1) > 1e-3 * bandwidth
        seeds, ends = means[moving], [*ends, means[~moving]]
    return torch.cat(ends)


def _torch_defaults(points):
    """scikit-learn's recipe at its quickest: a sample's bandwidth, bin seeds, and the nearest centre."""
    import torch

    sample = points[:2_000]
    bandwidth = float(torch.cdist(sample, sample).kthvalue(max(len(sample) // 10, 2)).values.mean())
    ends = _torch_climb((points / bandwidth).round().unique(dim=0) * bandwidth, points, bandwidth)
    ends = ends[ends.isfinite().all(1)]
    centres = ends[~(torch.cdist(ends, ends) <= bandwidth).tril(-1).any(1)]
    return torch.cdist(points, centres).argmin(1)
