"""`segment_objects` beside scikit-image's recipe, and a second cut of `segment` beside the first."""

from functools import partial

import gpushift as gs
from bench.images import micrograph, mosaic
from bench.timing import Case


def threshold_and_watershed(image, diameter):
    """Blur, Otsu's threshold, the distance transform, its peaks, and a watershed. The background is 0."""
    import numpy as np
    from scipy import ndimage
    from skimage import feature, filters, segmentation

    smooth = filters.gaussian(image, max(1, diameter / 20))
    foreground = smooth > filters.threshold_otsu(smooth)
    depth = ndimage.distance_transform_edt(foreground)
    peaks = feature.peak_local_max(depth, min_distance=max(1, round(diameter / 2)), exclude_border=False)
    markers = np.zeros(image.shape, np.int32)
    markers[*peaks.T] = np.arange(len(peaks)) + 1
    return segmentation.watershed(-depth, markers, mask=foreground)


def cases(setting):
    jobs = [
        ("2048×2048", (2048, 2048), 24),
        ("256×256×256", (256, 256, 256), 16),
        ("1080p", (1080, 1920), 24),
    ]
    jobs += [("256×256", (256, 256), 16), ("1500×1100", (1500, 1100), 7), ("1500×1100", (1500, 1100), 90)]
    for label, shape, diameter in jobs:
        shape, diameter = ([min(n, 24) for n in shape], 7) if setting.quick else (shape, diameter)
        host, on_cpu = micrograph(shape, diameter), setting.device == "cpu" and setting.library != "portable"
        yield Case(
            f"segment_objects, {label}, diameter {diameter}",
            partial(gs.segment_objects, setting.array(host), ndim=host.ndim),
            {"Otsu and watershed": partial(threshold_and_watershed, host, diameter)} if on_cpu else {},
            target_ratio=10 if on_cpu and host.size >= 2048**2 else None,
            target_ms=4 if setting.device == "cuda" and label == "1080p" else None,
            floor_bytes=host.nbytes + 4 * host.size,
        )
    photo = setting.array(mosaic(*((48, 48) if setting.quick else (1080, 1920))))
    yield Case(
        "Segmentation.at, 1080p RGB",
        partial(gs.segment(photo).at, scale=0.3),
        {"segment": partial(gs.segment, photo, scale=0.3)},
        target_ratio=10,
    )
