"""Making any image visible."""

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, namespace, working_float
from gpushift.backend.libraries import Array
from gpushift.segmentation.planes import present_pixels
from gpushift.segmentation.survey import Survey, survey


def stretch(image: Array, present: Array | None = None) -> Array:
    """An image of shape (..., channels) as 8-bit RGB, of shape (..., 3), on its own device.

    It shows the first three channels, or else the first as grey. 8-bit values stay as they are. Others
    are stretched so that 0.5% of the pixels saturate at each end: the three channels together if they
    share a range, as a photo's do, or else each by itself. A pixel that is not finite, or is false in
    `present`, is black.
    """
    return namespace(image).stack(stretched_planes(image, present), axis=-1)


def stretched_planes(image: Array, present: Array | None) -> list[Array]:
    """The red, green and blue of `stretch`."""
    xp = namespace(image)
    planes = contiguous(xp.moveaxis(image[..., : 3 if image.shape[-1] >= 3 else 1], -1, 0))
    present, shown = present_pixels(planes, present), xp.unstack(planes)
    if present is not None and not xp.any(present):  # synchronize
        shown = [xp.zeros_like(present, dtype=xp.uint8)]
    elif dtype_name(planes) != "uint8":
        ends = _ends(survey(planes, present))
        shown = [_to_bytes(plane, *pair) for plane, pair in zip(shown, ends, strict=True)]
    shown = [plane if present is None else plane * cast(present, xp.uint8) for plane in shown]
    return shown * (3 // len(shown))


def _ends(found: Survey) -> list[list[float]]:
    """The values that become black and white in each channel."""
    low, high = found.low, found.high
    if found.pairs.size:
        bulk = np.quantile(found.pairs[0], [0.005, 0.995], axis=1)
        low, high = np.where(bulk[0] < bulk[1], bulk, [low, high])  # Or all there is to see is rare.
    if (high - low).min() > (high.max() - low.min()) / 2:
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    return np.stack([low, high], axis=1).tolist()


def _to_bytes(plane: Array, low: float, high: float) -> Array:
    xp = namespace(plane)
    if low == high:
        return xp.full_like(plane, 128, dtype=xp.uint8)
    plane = cast(plane, working_float(plane))
    plane = xp.clip(xp.where(xp.isnan(plane), low, plane), low, high)
    share = (plane / 2 - low / 2) / (high / 2 - low / 2)  # Halves cannot overflow.
    return cast(xp.round(xp.clip(share, 0, 1) * 255), xp.uint8)
