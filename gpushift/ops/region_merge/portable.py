"""The cost of merging two adjacent regions, in plain NumPy. This is the model that `segment` follows.

    cost = contrast × edge × size × confidence² × balance / (sqrt(heterogeneity × enclosure) × noise)

Colors, steps and textures are in levels of an 8-bit photo. An edge strength is a gradient over the mean
gradient around it. The constants were chosen on training photos of BSDS500, and on synthetic images. Those
in which measurements differ from photos were chosen on micrographs and satellite scenes.
"""

from typing import NamedTuple

import numpy as np

from gpushift.ops.region_sums import KEY, LENGTH, STRENGTH, WEIGHT, unpack_keys

# Columns of the regions' sums, which add up in a merge. There is one for each channel from COLOR on.
# COLOR_SQUARES sums area × |mean color|² over the region's fragments.
AREA, PERIMETER, COLOR_SQUARES, EDGE_STRENGTH, TEXTURE, COLOR = range(6)

# Contrast: the distance between descriptors (TEXTURE_GAIN × log(texture + TEXTURE_FLOOR), mean color).
TEXTURE_GAIN = 60  # Twice the texture counts as 42 levels of color. In a measurement it counts nothing.
TEXTURE_FLOOR = 1.3  # Below this, textures are noise and their ratio means little.
CONTRAST_FLOOR = 5  # An edge between regions of equal means still has a cost.
CRISP_TEXTURES = 8  # A step of more than this many textures is crisp, as that of a shape on a gradient,
CRISP_GAIN = 4  # and the excess times this stands in for a contrast that is lower.

# Edge: (strength + STRENGTH_FLOOR)³ × (step + STEP_FLOOR).
STRENGTH_FLOOR = 0.1  # Borders with no edge are still ranked by the other factors.
STEP_FLOOR = 2  # The filter can flatten the step of a real but soft edge.
STEP_FLOOR_GAIN = 4  # The floor is at most this many steps, so a cell's boundary in a flat area is free,
MIN_STEP_FLOOR = 0.001  # but for this much, which keeps such borders in order of size.

PHOTO_SIZE_EXPONENT = 3 / 8  # Of Ward's A₁A₂ / (A₁ + A₂). The kernel takes this power by three square roots.
HETEROGENEITY_FLOOR = 2  # Added to the deviation of color, which is 0 within a single fragment.

# In a measurement, size is the root of Ward's, as in a test of two means, and noise the lesser texture.
MAX_WARD_SIZE = 3000  # In pixels. With this bound and the next, no cost grows with the image.
ENCLOSURE_FLOOR = 0.1
NOISE_FLOOR = 5  # In levels, so that fainter edges in a clean image are still ranked by their contrast.

# A transition zone is the blur or the gradient between two objects. It has one of three forms: a strip,
# a ramp, or a rim.
MIN_RIM_ELONGATION = 30  # A rim lies on an edge, and has more perimeter² / area than this. A square has 16.

# Confidence that the side of a transition zone is a border: it must be steeper than the zone's inside.
STRENGTH_MARGIN = 0.15  # It is 1 where the border's edge strength exceeds the zone's by this fraction,
MIN_STEP_PER_TEXTURE = 1.5  # or rises from 0 to 1 as the step goes from this many textures to one more.
EPSILON = 1e-6  # Avoids 0 / 0.


class CostModel(NamedTuple):
    """In a photo, texture belongs to things. In a measurement it is the noise that an edge must exceed."""

    is_photo: bool
    max_strip_area: float  # Over the perimeter. At 1.25 a strip is under 2.5 pixels wide.
    min_ramp_variance: float  # Over texture² × area. A square of steady gradient has 1/12, and noise none.
    min_rim_strength: float
    min_confidence: float  # The sides of zones keep their order, below other borders.


PHOTO = CostModel(True, 1.25, 0.01, 1.6, 0.02)
MEASUREMENT = CostModel(False, 1.25, 0.0033, 1.3, 0.1)
VOLUME = CostModel(
    False, 0.0, 1e9, 1.6, 0.3
)  # The tests for strips and ramps would take most of its fragments.


class MergeCostParams(NamedTuple):
    strength_scale: float  # From a border's integer sums to edge strength,
    weight_scale: float  # and to levels.
    min_area: float  # Below this Ward size the cost falls in proportion.
    max_area: float  # A merge that gives this area costs double, and a larger one far more.
    model: CostModel


def tabulate_regions(
    area: np.ndarray, edge_strength: np.ndarray, texture: np.ndarray, colors: np.ndarray, borders: np.ndarray
) -> np.ndarray:
    """The (regions, COLOR + channels) sums, from each fragment's and from the rows of `sum_borders`."""
    lengths, sums = borders[:, LENGTH].astype(float), np.empty((len(area), COLOR + len(colors)))
    perimeter = sum(np.bincount(ends, lengths, len(area)) for ends in unpack_keys(borders[:, KEY].copy()))
    squares = sum(channel * channel for channel in colors) / area
    for column, values in enumerate([area, perimeter, squares, edge_strength, texture, *colors]):
        sums[:, column] = values
    return sums


def compute_costs(sums: np.ndarray, borders: np.ndarray, params: MergeCostParams) -> np.ndarray:
    """The cost of removing each border."""
    model = params.model
    pair = sums[np.stack(unpack_keys(borders[:, KEY]))]  # (2, borders, columns)
    area, perimeter, length = pair[..., AREA], pair[..., PERIMETER], borders[:, LENGTH]
    texture, color = pair[..., TEXTURE] / area, pair[..., COLOR:] / area[..., None]
    variance = pair[..., COLOR_SQUARES] / area - np.sum(color**2, axis=-1)  # Of the fragments' mean colors.
    strength = borders[:, STRENGTH] * params.strength_scale / length
    step = borders[:, WEIGHT] * params.weight_scale / length

    descriptor = np.dstack([model.is_photo * TEXTURE_GAIN * np.log(texture + TEXTURE_FLOOR), color])
    distance = np.linalg.norm(descriptor[0] - descriptor[1], axis=-1)
    crispness = CRISP_GAIN * (step - CRISP_TEXTURES * texture.max(axis=0))
    contrast = np.maximum(distance + CONTRAST_FLOOR, crispness)

    step_floor = np.minimum(STEP_FLOOR_GAIN * step + MIN_STEP_FLOOR, STEP_FLOOR)
    edge = (strength + STRENGTH_FLOOR) ** 3 * (step + step_floor)

    merged_area = area.sum(axis=0)
    ward = area.prod(axis=0) / merged_area
    size = ward**PHOTO_SIZE_EXPONENT if model.is_photo else np.sqrt(np.minimum(ward, MAX_WARD_SIZE))
    size *= np.minimum(ward / params.min_area, 1)
    balance = 1 + (merged_area / params.max_area) ** 4

    heterogeneity = np.sum(area * np.sqrt(np.abs(variance)), axis=0) / merged_area + HETEROGENEITY_FLOOR
    enclosure = length / perimeter.min(axis=0) + (0 if model.is_photo else ENCLOSURE_FLOOR)
    confidence = _compute_confidence(pair, variance, strength, step, model)
    noise = 1 if model.is_photo else texture.min(axis=0) + NOISE_FLOOR
    return contrast * edge * size * confidence**2 * balance / np.sqrt(heterogeneity * enclosure) / noise


def _compute_confidence(
    pair: np.ndarray, variance: np.ndarray, strength: np.ndarray, step: np.ndarray, model: CostModel
) -> np.ndarray:
    """1 unless a region is a transition zone. If both are, the one of greater edge strength counts."""
    area, perimeter = pair[..., AREA], pair[..., PERIMETER]
    inner_strength, texture = pair[..., EDGE_STRENGTH] / area, pair[..., TEXTURE] / area
    is_strip = area < model.max_strip_area * perimeter
    is_rim = (perimeter**2 > MIN_RIM_ELONGATION * area) & (inner_strength > model.min_rim_strength)
    is_ramp = variance > model.min_ramp_variance * texture**2 * area
    zone_strength = np.where(is_strip | is_rim | is_ramp, inner_strength, 0)
    with np.errstate(divide="ignore"):
        by_strength = ((strength + EPSILON) / zone_strength - 1) / STRENGTH_MARGIN
        # A strip has no inside in which to measure texture.
        by_step = np.where(is_strip, 0, (step + EPSILON) / texture - MIN_STEP_PER_TEXTURE)
    first, second = np.clip(np.maximum(by_strength, by_step), model.min_confidence, 1)
    return np.where(zone_strength[0] > zone_strength[1], first, second)


def make_cost_key(cost: float) -> int:
    """A cost key has the bits of a float32 cost above a border's row, and sorts by cost. This is row 0's."""
    return int(np.float32(min(cost, float(np.finfo(np.float32).max))).view(np.int32)) << 32
