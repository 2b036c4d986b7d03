"""The filter beside OpenCV's, `segment` beside scikit-image's `felzenszwalb`, and both beside plain torch."""

import warnings
from functools import partial

import numpy as np

import gpushift as gs
from bench.images import mosaic, salted
from bench.timing import Case, optional_peers


def cases(setting):
    yield from _filter_cases(setting)
    yield from _segment_cases(setting)


def _photo(setting, rows, columns):
    return mosaic(*(min(n, 48) if setting.quick else n for n in (rows, columns)))


def _filter_cases(setting):
    jobs = [("321×481", (321, 481), radius, 20) for radius in (5, 10, 20)]
    jobs += [("1080p", (1080, 1920), 10, 20), ("64×64", (64, 64), 7, 12), ("601×1203", (601, 1203), 8, 45)]
    jobs += [("512×512", (512, 512), 6, 8), ("2000×37", (2000, 37), 12, 30)]
    for label, shape, spatial, color in jobs:
        host = _photo(setting, *shape)
        image = setting.array(host)
        if setting.device == "cuda" or setting.library == "portable":
            peers = optional_peers(_torch_peer, _torch_filter, host, spatial, color, setting.torch_device)
        else:
            import cv2

            peers = {
                "cv2.pyrMeanShiftFiltering": partial(
                    cv2.pyrMeanShiftFiltering, host, spatial, color, maxLevel=0
                )
            }

        yield Case(
            f"mean_shift_filter, {label} RGB, radii {spatial} and {color}",
            partial(gs.mean_shift_filter, image, spatial, color),
            peers,
            target_ratio=1 if setting.library == "portable" else 2 if setting.device == "cuda" else 8,
            target_ms=2 if setting.device == "cuda" and label == "1080p" else None,
            floor_bytes=2 * host.nbytes,
        )


def _torch_peer(make, *args):
    return {"torch": make(*args)}


def _torch_filter(host, spatial, color_radius, device):
    """The same five steps as a torch user would write them, a row of the window at a time."""
    import torch

    height, width, _ = host.shape
    pixels = torch.from_numpy(host).to(device).float()
    padded = torch.nn.functional.pad(pixels, (0, 0, *[spatial] * 4), value=1e4)
    start = torch.cartesian_prod(torch.arange(height), torch.arange(width)).to(device)
    dx = torch.arange(-spatial, spatial + 1, device=device)

    def run():
        place, color = start, pixels.reshape(-1, 3)
        for _ in range(5):
            count = colors = offsets = 0
            for dy in range(-spatial, spatial + 1):
                taps = padded[place[:, :1] + spatial + dy, place[:, 1:] + spatial + dx]
                near = ((taps - color[:, None]).square().sum(-1) <= color_radius**2).float()
                count = count + near.sum(1, keepdim=True)
                colors = colors + (taps * near[..., None]).sum(1)
                offsets = offsets + torch.stack([near.sum(1) * dy, near @ dx.float()], 1)
            place = place + (offsets / count.clamp(min=1)).round().long()
            color = torch.where(count > 0, (colors / count).round(), color)
        return color

    return run


def _torch_segment(host, device, min_size=20):
    """The classic recipe: filter, join like neighbours, and give each small region to its most alike one.

    That is less than `segment` does, which goes on to weigh texture and edges.
    """
    import torch

    height, width, _ = host.shape
    filtered, pixels = _torch_filter(host, 7, 12, device), torch.arange(height * width, device=device)
    grid = pixels.reshape(height, width)
    links = torch.stack(
        [torch.cat([grid[:, k : width - 1 + k].ravel(), grid[k : height - 1 + k].ravel()]) for k in (0, 1)]
    )

    def unite(labels, pairs):
        while (pairs := pairs[:, labels[pairs[0]] != labels[pairs[1]]]).numel():
            low, high = labels[pairs].aminmax(dim=0)
            labels = labels.scatter_reduce(0, high, low, "amin")
            while not torch.equal(above := labels[labels], labels):
                labels = above
        return labels

    def run():
        colors = filtered()
        labels = unite(pixels, links[:, (colors[links[0]] - colors[links[1]]).norm(dim=1) < 2])
        while True:
            areas, pairs = (
                labels.bincount(minlength=len(pixels)),
                labels[torch.cat([links, links.flip(0)], 1)],
            )
            pairs = pairs[:, (pairs[0] != pairs[1]) & (areas[pairs[0]] < min_size)]
            if not pairs.numel():
                return labels.unique(return_inverse=True)[1].reshape(height, width)
            means = torch.zeros_like(colors).index_add_(0, labels, colors) / areas[:, None]
            apart = (means[pairs[0]] - means[pairs[1]]).norm(dim=1)
            nearest = torch.full_like(colors[:, 0], torch.inf).scatter_reduce(0, pairs[0], apart, "amin")
            labels = unite(labels, pairs[:, apart == nearest[pairs[0]]])

    return run


def _segment_cases(setting):
    as_it_is = np.asarray
    jobs = [
        ("0.15 megapixels RGB", (321, 481), as_it_is, {}),
        ("1080p RGB", (1080, 1920), as_it_is, {}),
        ("12 megapixels RGB", (3000, 4000), as_it_is, {}),
        ("96×128 RGB", (96, 128), as_it_is, {}),
        ("601×1203 RGB, 5,000 regions", (601, 1203), as_it_is, {"n_regions": 50 if setting.quick else 5000}),
        ("777×777 grey uint16", (777, 777), lambda photo: photo.sum(axis=-1, dtype=np.uint16) * 80, {}),
        ("500×700 RGB, 5% salt and pepper", (500, 700), salted, {}),
        (
            "400×600 float64, 6 bands",
            (400, 600),
            lambda photo: np.dstack([photo, np.sqrt(photo, dtype=float)]),
            {"channel_axis": -1},
        ),
    ]
    for label, shape, convert, options in jobs:
        host = convert(_photo(setting, *shape))
        image, peers, ratio = setting.array(host), {}, None
        if setting.device == "cpu" and setting.library != "portable":
            peers, ratio = {"felzenszwalb": partial(_felzenszwalb, host)}, 5
        elif host.dtype == np.uint8 and not options:
            peers, ratio = (
                optional_peers(_torch_peer, _torch_segment, host, setting.torch_device),
                2 if setting.device == "cuda" else 1,
            )
        yield Case(
            f"segment, {label}",
            partial(gs.segment, image, **options),
            peers,
            target_ratio=ratio,
            target_ms=6 if setting.device == "cuda" and label == "1080p RGB" else None,
            floor_bytes=host.nbytes + 4 * host.shape[0] * host.shape[1],
        )


def _felzenszwalb(host):
    from skimage.segmentation import felzenszwalb

    with warnings.catch_warnings(action="ignore"):  # It asks whether more than three channels are meant.
        return felzenszwalb(host, 600, 0.8, 1000)
