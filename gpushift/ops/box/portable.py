"""Box passes in array calls. Window sums are built by doubling, in log₂(width) additions."""

from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.borders import SYMMETRIC_MODES, extend_axis

_VALUES_PER_CHUNK = 1 << 20  # Bounds the temporaries, at 4 MB each in float32.


class Box(NamedTuple):
    """`repeats` passes of: `weight` × the sum within `radius`, plus `edge_weight` × the next two values."""

    repeats: int
    radius: int
    weight: float
    edge_weight: float

    @property
    def margin(self) -> int:
        """How far one pass reads to either side."""
        return self.radius + (self.edge_weight > 0)


class Arithmetic(NamedTuple):
    """The number format of the sums. The scales are powers of two, so scaling is exact."""

    work: str  # "float32" or "float64"
    result: str  # The type given back. Integers are rounded to nearest, ties to even.
    whole: bool  # Fixed point: round after each pass. Sums are then exact, so every device agrees.
    scale_in: float = 1.0
    scale_out: float = 1.0


def reach(boxes: tuple[Box, ...]) -> int:
    """How far from an output its inputs lie."""
    return sum(box.repeats * box.margin for box in boxes)


def split_passes(boxes: tuple[Box, ...]) -> list[Box]:
    """One box for each pass."""
    return [box._replace(repeats=1) for box in boxes for _ in range(box.repeats)]


def box_lines(
    lines: Array, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic, overwrite: bool = False
) -> Array:
    """Run one or two boxes along the middle axis of (outer, length, inner), with borders at each pass.

    Sums of floats never subtract, so a NaN or a huge value reaches only the windows that hold it.
    With `overwrite`, the result may take the input's memory.
    """
    xp = namespace(lines)
    outer, length, inner = lines.shape
    axis = 0 if outer > 1 else 2
    count = lines.shape[axis]
    step = max(1, _VALUES_PER_CHUNK * count // (outer * length * inner))
    parts = []
    for span in iter_slices(count, step):
        part = lines[span, ...] if axis == 0 else lines[..., span]
        part = cast(part, getattr(xp, arithmetic.work)) * arithmetic.scale_in
        pads_once = mode in SYMMETRIC_MODES and reach(boxes) < length
        part = _pad(part, reach(boxes), mode) if pads_once else part
        for box in boxes:
            for _ in range(box.repeats):
                part = _run_pass(part if pads_once else _pad(part, box.margin, mode), box)
                part = xp.round(part) if arithmetic.whole else part
        part = part * arithmetic.scale_out
        part = xp.round(part) if "int" in arithmetic.result else part
        parts.append(cast(part, getattr(xp, arithmetic.result)))
    return xp.concat(parts, axis=axis) if len(parts) > 1 else parts[0]


def _pad(lines: Array, margin: int, mode: str) -> Array:
    length = lines.shape[1]
    if mode in ("reflect", "mirror"):
        return extend_axis(lines, 1, -margin, length + margin, mode)
    # These modes need an index, which is slow, so it gathers only the two borders.
    before, after = (
        extend_axis(lines, 1, -margin, 0, mode),
        extend_axis(lines, 1, length, length + margin, mode),
    )
    return namespace(lines).concat([before, lines, after], axis=1)


def _run_pass(padded: Array, box: Box) -> Array:
    if not box.edge_weight:
        return _sum_windows(padded, 2 * box.radius + 1) * box.weight
    edges = padded[:, : -2 * box.margin, :] + padded[:, 2 * box.margin :, :]
    return _sum_windows(padded[:, 1:-1, :], 2 * box.radius + 1) * box.weight + edges * box.edge_weight


def _sum_windows(values: Array, width: int) -> Array:
    """Sums of an odd `width` of adjacent values, from a sum of 2ᵏ values for each set bit k of `width`."""
    count = values.shape[1] - width + 1
    sums, covered, run = values[:, :count, :], 1, 1
    while covered < width:
        values = values[:, :-run, :] + values[:, run:, :]
        run *= 2
        if width & run:
            sums = sums + values[:, covered : covered + count, :]
            covered += run
    return sums
