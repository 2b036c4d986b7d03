from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.borders import SYMMETRIC_MODES, extend_axis

_VALUES_AT_ONCE = 1 << 20


class Box(NamedTuple):
    """`repeats` passes of: `weight` × the sum within `radius`, plus `edge_weight` × the next two."""

    repeats: int
    radius: int
    weight: float
    edge_weight: float

    @property
    def margin(self) -> int:
        return self.radius + (self.edge_weight > 0)


class Arithmetic(NamedTuple):
    """How the sums are carried. The scales are powers of two, so they lose nothing."""

    work: str  # "float32" or "float64"
    result: str  # The type given back. Integers are rounded to nearest, ties to even.
    whole: bool  # Round after each pass. Sums of whole numbers are exact, so every twin agrees.
    scale_in: float = 1.0
    scale_out: float = 1.0


def reach(boxes: tuple[Box, ...]) -> int:
    """How far from an output its inputs lie."""
    return sum(box.repeats * box.margin for box in boxes)


def single_passes(boxes: tuple[Box, ...]) -> list[Box]:
    return [box._replace(repeats=1) for box in boxes for _ in range(box.repeats)]


def box_lines(
    lines: Array, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic, overwrite: bool = False
) -> Array:
    """Run one or two boxes along the middle axis of (outer, length, inner), with borders at each pass.

    No sum is ever subtracted from, so a NaN or a huge value reaches only the windows that hold it.
    With `overwrite`, the result may take the input's memory.
    """
    xp = namespace(lines)
    outer, length, inner = lines.shape
    axis = 0 if outer > 1 else 2
    count = lines.shape[axis]
    step = max(1, _VALUES_AT_ONCE * count // (outer * length * inner))
    parts = []
    for span in iter_slices(count, step):
        part = lines[span, ...] if axis == 0 else lines[..., span]
        part = cast(part, getattr(xp, arithmetic.work)) * arithmetic.scale_in
        once = mode in SYMMETRIC_MODES and reach(boxes) < length
        part = _padded(part, reach(boxes), mode) if once else part
        for box in boxes:
            for _ in range(box.repeats):
                part = _one_pass(part if once else _padded(part, box.margin, mode), box)
                part = xp.round(part) if arithmetic.whole else part
        part = part * arithmetic.scale_out
        part = xp.round(part) if "int" in arithmetic.result else part
        parts.append(cast(part, getattr(xp, arithmetic.result)))
    return xp.concat(parts, axis=axis) if len(parts) > 1 else parts[0]


def _padded(lines: Array, margin: int, mode: str) -> Array:
    length = lines.shape[1]
    if mode in ("reflect", "mirror"):
        return extend_axis(lines, 1, -margin, length + margin, mode)
    # An index is slow, so it serves only the ends.
    before, after = (
        extend_axis(lines, 1, -margin, 0, mode),
        extend_axis(lines, 1, length, length + margin, mode),
    )
    return namespace(lines).concat([before, lines, after], axis=1)


def _one_pass(padded: Array, box: Box) -> Array:
    if not box.edge_weight:
        return _window_sums(padded, 2 * box.radius + 1) * box.weight
    edges = padded[:, : -2 * box.margin, :] + padded[:, 2 * box.margin :, :]
    return _window_sums(padded[:, 1:-1, :], 2 * box.radius + 1) * box.weight + edges * box.edge_weight


def _window_sums(values: Array, width: int) -> Array:
    """Sums of an odd `width` of neighbours, from sums of 1, 2, 4... as its binary digits say."""
    count = values.shape[1] - width + 1
    sums, covered, run = values[:, :count, :], 1, 1
    while covered < width:
        values = values[:, :-run, :] + values[:, run:, :]
        run *= 2
        if width & run:
            sums = sums + values[:, covered : covered + count, :]
            covered += run
    return sums
