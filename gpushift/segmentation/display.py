"""Making any image visible."""

import math

import numpy as np

from gpushift.backend.arrays import cast, dtype_name, moved_like, namespace, to_host, working_float
from gpushift.backend.libraries import Array
from gpushift.segmentation.coding import sample_pixels


def stretch(image: Array, present: Array | None = None) -> Array:
    """An image of shape (..., channels) as 8-bit RGB, of shape (..., 3), on its own device.

    It shows the first three channels, or else the first as grey. 8-bit values stay as they are. Others
    are stretched so that 0.5% of the pixels saturate at each end: the three channels together if they
    share a range, as a photo's do, or else each by itself. A pixel that is not finite, or is false in
    `present`, is black.
    """
    xp = namespace(image)
    shown = image[..., : 3 if image.shape[-1] >= 3 else 1]
    if dtype_name(shown) != "uint8":
        shown = cast(shown, working_float(shown))
        finite = xp.all(xp.isfinite(shown), axis=-1)
        present = finite if present is None else present & finite
        low, high = (moved_like(end.astype(dtype_name(shown)), shown) for end in _ends(shown, present))
        shown = xp.minimum(xp.maximum(xp.where(present[..., None], shown, low), low), high)
        span = xp.where(high > low, high / 2 - low / 2, 1.0)  # Halves cannot overflow.
        shown = xp.round(xp.where(high > low, (shown / 2 - low / 2) / span, 0.5) * 255)
    shown = cast(shown if present is None else xp.where(present[..., None], shown, 0), xp.uint8)
    return xp.concat([shown] * (3 // shown.shape[-1]), axis=-1)


def _ends(image: Array, present: Array) -> tuple[np.ndarray, np.ndarray]:
    """The values that become black and white in each channel."""
    xp = namespace(image)
    values = xp.reshape(image, (-1, image.shape[-1]))[xp.reshape(present, (-1,))]  # synchronize
    if not math.prod(values.shape):
        return np.zeros(image.shape[-1]), np.ones(image.shape[-1])
    sample = to_host(xp.take(values, moved_like(sample_pixels((values.shape[0],))[0], values), axis=0))
    low, high = np.quantile(sample.astype(float), [0.005, 0.995], axis=0)
    if (flat := low == high).any():  # All there is to see is rare.
        low = np.where(flat, to_host(xp.min(values, axis=0)), low)
        high = np.where(flat, to_host(xp.max(values, axis=0)), high)
    if (high - low).min() > (high.max() - low.min()) / 2:
        return np.full_like(low, low.min()), np.full_like(high, high.max())
    return low, high
