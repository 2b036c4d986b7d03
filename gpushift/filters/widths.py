"""Which boxes give a radius or the variance of a Gaussian, and how much of one falls off an end."""

import math

from gpushift.backend.arrays import namespace
from gpushift.backend.libraries import Array
from gpushift.ops.box import Box

METHODS = ("extended", "two-width", "equal")


def plain_boxes(radius: int, passes: int) -> tuple[Box, ...]:
    return (Box(passes, radius, 1 / (2 * radius + 1), 0.0),) if radius and passes else ()


def gaussian_boxes(sigma: float, passes: int, method: str) -> tuple[Box, ...]:
    """Boxes whose variances add up to sigma², exactly ("extended") or nearly."""
    variance = sigma**2 / passes
    ideal_width = math.sqrt(12 * variance + 1)
    if method == "equal":  # Wells 1986
        return plain_boxes(math.floor(ideal_width / 2), passes)
    radius = math.floor((ideal_width - 1) / 2)
    if method == "two-width":  # Kovesi 2010
        narrow = round((passes * (radius + 1) * (radius + 2) - 3 * sigma**2) / (2 * radius + 2))
        return plain_boxes(radius, narrow) + plain_boxes(radius + 1, passes - narrow)
    # Gwosdek et al. 2011
    edge = (2 * radius + 1) * (3 * variance - radius * (radius + 1)) / (6 * ((radius + 1) ** 2 - variance))
    if edge < 1e-12:
        return plain_boxes(radius, passes)
    total = 2 * radius + 1 + 2 * edge
    return (Box(passes, radius, 1 / total, edge / total),)


def weight_beyond(box: Box, distance: Array) -> Array:
    """The weight of one pass's taps that fall off an end, at these whole distances from it, as floats."""
    xp, taps = namespace(distance), box.radius - distance
    return xp.where(taps < 0, 0.0, taps * box.weight + box.edge_weight)
