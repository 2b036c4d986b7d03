"""`portable.compute_costs` in float32 vectors.

What depends on one region is kept in its row of `features`, and updated when it grows. A batch of borders
then gathers the terms of its costs in the columns of a small array, from which vectors are loaded.
"""

import math

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit
from gpushift.ops.region_merge import portable as model
from gpushift.ops.region_merge.portable import AREA, COLOR, PERIMETER, MergeCostParams
from gpushift.ops.region_sums import KEY, LENGTH, STRENGTH, WEIGHT

# Columns of `features`, and the first rows of `terms`. As Python integers, each would compile `_load` anew.
# _DEVIATION is times the area, _ZONE_STRENGTH is 0 but for transition zones, and _TEXTURE is negated for a
# strip, which takes `by_step` below 0.
_AREA, _PERIMETER, _DEVIATION, _ZONE_STRENGTH, _TEXTURE = np.arange(5)
_DESCRIPTOR = 5  # The other columns of `features`, padded with zeros to whole vectors of 4.
# The other rows of `terms`.
_OTHER_AREA, _LENGTH, _STRENGTH, _STEP, _MAX_TEXTURE, _MIN_TEXTURE, _SQ_DISTANCE = np.arange(5, 12)

_LANES = 8
_BATCH = 128  # Borders, whose terms stay in the L1 cache.

Scalars = tuple[float, ...]  # `MergeCostParams`, flat. Numba is slow to take a named tuple.


def flatten(params: MergeCostParams) -> Scalars:
    return tuple(map(float, (*params[:-1], *params.model)))


def allocate_features(sums: np.ndarray) -> np.ndarray:
    length = 1 + sums.shape[1] - COLOR
    return np.zeros((len(sums), _DESCRIPTOR + length + -length % 4), np.float32)


@jit
def update_features(sums: np.ndarray, features: np.ndarray, regions: np.ndarray, scalars: Scalars) -> None:
    is_photo, max_strip_area, min_ramp_variance, min_rim_strength = scalars[4:8]
    for k in range(len(regions)):
        region = np.uintp(regions[k])
        area, perimeter = sums[region, AREA], sums[region, PERIMETER]
        reciprocal = 1 / area
        variance = sums[region, model.COLOR_SQUARES] * reciprocal
        strength = sums[region, model.EDGE_STRENGTH] * reciprocal
        texture = sums[region, model.TEXTURE] * reciprocal
        for channel in range(sums.shape[1] - COLOR):
            mean = sums[region, np.uintp(COLOR + channel)] * reciprocal
            features[region, np.uintp(_DESCRIPTOR + 1 + channel)] = mean
            variance -= mean * mean
        is_strip = area < max_strip_area * perimeter
        is_elongated = perimeter * perimeter > model.MIN_RIM_ELONGATION * area
        is_rim = is_elongated & (strength > min_rim_strength)
        is_ramp = variance > min_ramp_variance * texture * texture * area
        features[region, _AREA], features[region, _PERIMETER] = area, perimeter
        features[region, _DEVIATION] = area * math.sqrt(abs(variance))  # Rounding can leave it just below 0.
        features[region, _ZONE_STRENGTH] = strength * (is_strip | is_rim | is_ramp)
        features[region, _TEXTURE] = -texture if is_strip else texture
        features[region, _DESCRIPTOR] = (
            is_photo * model.TEXTURE_GAIN * math.log(texture + model.TEXTURE_FLOOR)
        )


def compute_cost_keys(features: np.ndarray, borders: np.ndarray, scalars: Scalars) -> np.ndarray:
    keys, terms = np.empty(len(borders), np.int64), np.ones((_SQ_DISTANCE + 1, _BATCH), np.float32)
    _fill_cost_keys(features, borders, scalars, terms, keys)
    return keys


@jit
def _fill_cost_keys(
    features: np.ndarray, borders: np.ndarray, scalars: Scalars, terms: np.ndarray, keys: np.ndarray
) -> None:
    (strength_scale, weight_scale), width = scalars[:2], np.uintp(features.shape[1])
    for start in range(0, len(borders), _BATCH):
        count = np.uintp(min(_BATCH, len(borders) - start))
        for k in range(count):
            border = np.uintp(start) + k
            first, second = np.uint32(borders[border, KEY] >> 32), np.uint32(borders[border, KEY])
            squares = simd.splat(np.float32(0), 4)
            for column in range(_DESCRIPTOR, features.shape[1], 4):
                own = simd.load(features, first * width + column, 4)
                difference = own - simd.load(features, second * width + column, 4)
                squares += difference * difference
            zone = first if features[first, _ZONE_STRENGTH] > features[second, _ZONE_STRENGTH] else second
            terms[_AREA, k], terms[_OTHER_AREA, k] = features[first, _AREA], features[second, _AREA]
            terms[_PERIMETER, k] = min(features[first, _PERIMETER], features[second, _PERIMETER])
            terms[_DEVIATION, k] = features[first, _DEVIATION] + features[second, _DEVIATION]
            terms[_ZONE_STRENGTH, k] = features[zone, _ZONE_STRENGTH]
            terms[_TEXTURE, k] = features[zone, _TEXTURE]
            terms[_MAX_TEXTURE, k] = max(abs(features[first, _TEXTURE]), abs(features[second, _TEXTURE]))
            terms[_MIN_TEXTURE, k] = min(abs(features[first, _TEXTURE]), abs(features[second, _TEXTURE]))
            terms[_LENGTH, k], terms[_SQ_DISTANCE, k] = borders[border, LENGTH], simd.total(squares)
            terms[_STRENGTH, k] = borders[border, STRENGTH] * strength_scale
            terms[_STEP, k] = borders[border, WEIGHT] * weight_scale
        for at in range(0, count, _LANES):  # The costs overwrite the first row.
            simd.store(terms, at, _compute_costs(terms, at, scalars))
        for k in range(count):
            bits = np.int64(np.float32(terms[0, k]).view(np.int32))
            keys[np.uintp(start) + k] = bits << 32 | start + np.intp(k)


@inline
def _load(terms: np.ndarray, row: int, at: int) -> simd.Vector:
    return simd.load(terms, row * _BATCH + at, _LANES)


@inline
def _compute_costs(terms: np.ndarray, at: int, scalars: Scalars) -> simd.Vector:
    _, _, min_area, max_area, is_photo, _, _, _, min_confidence = scalars
    a, b, length = _load(terms, _AREA, at), _load(terms, _OTHER_AREA, at), _load(terms, _LENGTH, at)
    strength, step = _load(terms, _STRENGTH, at) / length, _load(terms, _STEP, at) / length

    crispness = model.CRISP_GAIN * (step - model.CRISP_TEXTURES * _load(terms, _MAX_TEXTURE, at))
    contrast = simd.maximum(simd.sqrt(_load(terms, _SQ_DISTANCE, at)) + model.CONTRAST_FLOOR, crispness)

    step_floor = simd.minimum(model.STEP_FLOOR_GAIN * step + model.MIN_STEP_FLOOR, model.STEP_FLOOR)
    floored = strength + model.STRENGTH_FLOOR
    edge = floored * floored * floored * (step + step_floor)

    ward = a * b / (a + b)
    enclosure, discount = length / _load(terms, _PERIMETER, at), simd.minimum(ward * (1 / min_area), 1)
    if is_photo:
        size = simd.sqrt(simd.sqrt(ward))
        size *= simd.sqrt(size) * discount
    else:
        size = simd.sqrt(simd.minimum(ward, model.MAX_WARD_SIZE)) * discount
        size /= _load(terms, _MIN_TEXTURE, at) + model.NOISE_FLOOR
        enclosure += model.ENCLOSURE_FLOOR
    excess = (a + b) * (1 / max_area)
    balance = 1 + excess * excess * excess * excess

    heterogeneity = _load(terms, _DEVIATION, at) / (a + b) + model.HETEROGENEITY_FLOOR

    by_strength = ((strength + model.EPSILON) / _load(terms, _ZONE_STRENGTH, at) - 1) / model.STRENGTH_MARGIN
    by_step = (step + model.EPSILON) / _load(terms, _TEXTURE, at) - model.MIN_STEP_PER_TEXTURE
    confidence = simd.minimum(simd.maximum(simd.maximum(by_step, by_strength), min_confidence), 1)
    return contrast * edge * size * confidence * confidence / simd.sqrt(heterogeneity * enclosure) * balance
