"""A separable filter in array calls, over bands of rows."""

from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.borders import extend_axis

MAX_REACH = 8  # Taps to either side. Wider filters are faster as box passes.
_VALUES_PER_BAND = 1 << 18  # 1 MB of float32, which stays in the L2 cache.
_MIN_ROWS_PER_TAP = 8  # The rows above and below then add at most a quarter to a band.


class Stencil(NamedTuple):
    down: tuple[float, ...]  # Taps from the center outward, at most MAX_REACH beyond it.
    across: tuple[float, ...]
    mode: str
    work: str  # "float32" or "float64"
    result: str  # The type given back. Integers are rounded to nearest, ties to even.
    scale: float  # A power of two, by which values are multiplied on loading and divided on storing.


def apply_stencil(planes: Array, stencil: Stencil) -> Array:
    """Filter (outer, height, width, inner) down its columns, and then across its rows.

    Every twin adds the same products in the same order, unfused, so all give the same bits.
    """
    xp = namespace(planes)
    outer, height, width, inner = planes.shape
    rows = max(chunk_size(_VALUES_PER_BAND, planes) // (width * inner), _MIN_ROWS_PER_TAP * len(stencil.down))
    groups = []
    for group in iter_slices(outer, max(1, rows // height)):
        bands = [_filter_band(planes[group, ...], band, stencil) for band in iter_slices(height, rows)]
        groups.append(xp.concat(bands, axis=1) if len(bands) > 1 else bands[0])
    return xp.concat(groups) if len(groups) > 1 else groups[0]


def _filter_band(planes: Array, rows: slice, stencil: Stencil) -> Array:
    xp, above, beside = namespace(planes), len(stencil.down) - 1, len(stencil.across) - 1
    values = extend_axis(planes, 1, rows.start - above, rows.stop + above, stencil.mode)
    values = _correlate(cast(values, getattr(xp, stencil.work)) * stencil.scale, 1, stencil.down)
    values = extend_axis(values, 2, -beside, values.shape[2] + beside, stencil.mode)
    values = _correlate(values, 2, stencil.across) / stencil.scale
    return cast(xp.round(values) if "int" in stencil.result else values, getattr(xp, stencil.result))


def _correlate(padded: Array, axis: int, taps: tuple[float, ...]) -> Array:
    def shift(by: int) -> Array:
        part = slice(len(taps) - 1 + by, padded.shape[axis] - len(taps) + 1 + by)
        return padded[:, part, :, :] if axis == 1 else padded[:, :, part, :]

    total = shift(0) * taps[0]
    for step in range(1, len(taps)):
        pair = shift(-step) + shift(step)
        pair *= taps[step]
        total += pair
    return total
