"""The boxes that give a radius, or the variance of a Gaussian."""

import math
from typing import Literal, get_args

from gpushift.backend.arrays import namespace
from gpushift.backend.libraries import Array
from gpushift.ops.box import Box

BlurMethod = Literal["extended", "two-width", "equal"]
METHODS = get_args(BlurMethod)

_MIN_EDGE_TAP = 1e-12  # Less is rounding error, from a variance that whole taps give exactly.


def make_plain_boxes(radius: int, passes: int) -> tuple[Box, ...]:
    return (Box(passes, radius, 1 / (2 * radius + 1), 0.0),) if radius and passes else ()


def make_gaussian_boxes(sigma: float, passes: int, method: str) -> tuple[Box, ...]:
    """Boxes whose variances add up to sigma², exactly ("extended") or nearly.

    A box of width w has variance (w² − 1) / 12.
    """
    variance = sigma**2 / passes
    ideal_width = math.sqrt(12 * variance + 1)
    if method == "equal":  # Wells 1986
        return make_plain_boxes(math.floor(ideal_width / 2), passes)
    radius = math.floor((ideal_width - 1) / 2)
    if method == "two-width":  # Kovesi 2010
        n_narrow = round((passes * (radius + 1) * (radius + 2) - 3 * sigma**2) / (2 * radius + 2))
        return make_plain_boxes(radius, n_narrow) + make_plain_boxes(radius + 1, passes - n_narrow)
    # Gwosdek et al. 2011: the taps are (edge, 1, ..., 1, edge) / total.
    edge = (2 * radius + 1) * (3 * variance - radius * (radius + 1)) / (6 * ((radius + 1) ** 2 - variance))
    if edge < _MIN_EDGE_TAP:
        return make_plain_boxes(radius, passes)
    total = 2 * radius + 1 + 2 * edge
    return (Box(passes, radius, 1 / total, edge / total),)


def sum_taps_outside(box: Box, distance: Array) -> Array:
    """The weight of one pass's taps beyond the end of a line, at each `distance` (a float) from that end."""
    xp, taps = namespace(distance), box.radius - distance
    return xp.where(taps < 0, 0.0, taps * box.weight + box.edge_weight)
