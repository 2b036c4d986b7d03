"""The filter beside OpenCV's or plain torch, and `segment` beside scikit-image's `felzenszwalb`."""

from functools import partial

import numpy as np

import gpushift as gs
from bench.timing import Case


def cases(setting):
    yield from _filter_cases(setting)
    yield from _segment_cases(setting)


def _photo(setting, rows, columns):
    """A mosaic of scikit-image's photos, so that detail does not thin out as the image grows."""
    from skimage import data

    rows, columns = (min(n, 48) if setting.quick else n for n in (rows, columns))
    photos = [load()[:300, 20:420] for load in (data.astronaut, data.coffee, data.chelsea, data.rocket)]
    mosaic = np.vstack([np.hstack(photos[:2]), np.hstack(photos[2:])])
    return np.pad(mosaic, ((0, rows), (0, columns), (0, 0)), "symmetric")[:rows, :columns].copy()


def _filter_cases(setting):
    jobs = [("321×481", (321, 481), radius, 20) for radius in (5, 10, 20)]
    jobs += [("1080p", (1080, 1920), 10, 20), ("64×64", (64, 64), 7, 12), ("601×1203", (601, 1203), 8, 45)]
    for label, shape, spatial, color in jobs:
        host = _photo(setting, *shape)
        image = setting.array(host)
        if setting.device == "cuda" or setting.library == "portable":
            name, peer = "torch", _torch_filter(host, spatial, color, setting.device)
        else:
            import cv2

            name = "cv2.pyrMeanShiftFiltering"
            peer = partial(cv2.pyrMeanShiftFiltering, host, spatial, color, maxLevel=0)

        yield Case(
            f"mean_shift_filter, {label} RGB, radii {spatial} and {color}",
            partial(gs.mean_shift_filter, image, spatial, color),
            {name: peer},
            target_ratio=1 if setting.library == "portable" else 2 if name == "torch" else 8,
            target_ms=2 if setting.device == "cuda" and label == "1080p" else None,
            floor_bytes=2 * host.nbytes,
        )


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


def _segment_cases(setting):
    jobs = [
        ("0.15 megapixels RGB", (321, 481), {}),
        ("1080p RGB", (1080, 1920), {}),
        ("12 megapixels RGB", (3000, 4000), {}),
        ("96×128 RGB", (96, 128), {}),
        ("601×1203 RGB, 5,000 regions", (601, 1203), {"n_regions": 50 if setting.quick else 5000}),
        ("777×777 grey uint16", (777, 777), {}),
    ]
    for label, shape, options in jobs:
        host = _photo(setting, *shape)
        host = host.sum(axis=-1, dtype=np.uint16) * 80 if "grey" in label else host
        image, peers = setting.array(host), {}
        if setting.device == "cpu" and setting.library != "portable":
            from skimage.segmentation import felzenszwalb

            peers["felzenszwalb"] = partial(felzenszwalb, host, 600, 0.8, 1000)
        yield Case(
            f"segment, {label}",
            partial(gs.segment, image, **options),
            peers,
            target_ratio=3 if peers else None,
            target_ms=8 if setting.device == "cuda" and label == "1080p RGB" else None,
            floor_bytes=host.nbytes + 4 * host.shape[0] * host.shape[1],
        )
