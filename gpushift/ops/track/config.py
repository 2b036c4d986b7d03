"""Every size, constant and weight table of the tracker, and the layout of its state.

Each frame, for each target:

1. Features: resample the frame around the predicted box into a grid of cells of edge directions and colour.
2. Response: correlate the cells with the target's filter, and blend in the blurred back-projection of its
   colours (as Staple does: Bertinetto et al. 2016). The best peak that no neighbour excludes is the match,
   and the score is the match over the mean of recent matches.
3. Search: if the score is too low, scan for the target's template and colours, and repeat 1 and 2 at the best
   place of each scan: the neighbourhood, then a few parts of the frame, and last a part at another size.
   If those fail too, the target is lost, and coasts. It learns nothing until a high score confirms it.
4. Size: try the filter on a larger, a smaller, a wider and a taller box.
5. Update: one step of steepest descent on the filter, and a running mean of the histograms and the template.

Lengths count in boxes unless they say otherwise, so a target costs the same in a frame of any size.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.libraries import Array
from gpushift.ops.track.records import RecordLayout, record_type

PIXEL_TYPES = ("uint8", "uint16", "int16", "float32", "float64")  # What the kernels read in place.

CELL = 3  # Samples along a cell.
FILTER = 10  # Cells along the filter, which covers the box and a little context.
GRID = 26  # Cells along the window that is searched.
SHIFTS = GRID - FILTER + 1
SIDE = GRID * CELL + 2  # Samples along the window: gradients need one beyond the cells.
DIRECTIONS = 8
CHANNELS = DIRECTIONS + 4  # Edge directions, then three colour differences and brightness.
# An edge counts towards a direction by how far the cosine between them exceeds that of the next direction.
EDGE_CUTOFF = math.cos(2 * math.pi / DIRECTIONS)
EDGE_GAIN = 1 / (1 - EDGE_CUTOFF)
LEVELS = 12  # Histogram bins along each colour.
STAGGER = 0.5  # Green's bins are shifted by this much, which gives greys twice as many.
BINS = LEVELS**3
CONTEXT = 48  # Samples along the patch that the histograms are taken from.
CONTEXT_PER_BOX = 20
TEMPLATE = 6  # Pixels along the template, each the mean of POOL x POOL samples from the context's middle.
POOL = 4
TEMPLATE_MARGIN = (CONTEXT - TEMPLATE * POOL) // 2
SCAN_PITCH = POOL / CONTEXT_PER_BOX  # A template's pixel.
SCAN_ROUNDING = 1.3  # Added to a scan's length in pitches, so that whole and half lengths round safely.
SAME, SMALLER, LARGER, TALLER, WIDER, TRIALS = range(6)  # The boxes that resizing tries, and their number.
# A frame's attempts to find a target: where it was heading, NEAR there, in each of PARTS_PER_FRAME parts of
# the frame, and RESIZED to each of the OTHER_SIZES in turn.
NEAR, PARTS_PER_FRAME = 1, 4
RESIZED = NEAR + PARTS_PER_FRAME + 1
OTHER_SIZES = 4
MAX_UNCONFIRMED = 1 << 20  # The count of frames starts again here, while float32 still holds it exactly.
TINY = 1e-12  # Keeps divisors above 0, and fading bins out of the slow denormal range.

LOST = -1.0  # The stored score of a target that is not in sight.
# A neighbour of like size can be on the same spot, be passing through, and bar others from its place.
OVERLAPS, CROSSES, EXCLUDES = 1, 2, 4

MOTION: RecordLayout = {
    "center": (2,),  # It coasts on while the target is lost.
    "size": (2,),
    "velocity": (2,),
    "last_seen": (2,),
    "low": (),  # A pixel counts as (value - low) * gain.
    "gain": (),
    "mean_match": (),
    "score": (),
    "frames_unconfirmed": (),
    "is_distinct": (),  # 1 once it has stood alone. Until then two boxes may share one object.
    "is_crossing": (),
    "first_aspect": (),
}
# One frame's search for one target.
SEARCH: RecordLayout = {
    "window": (2,),  # This attempt: the centre and extent of its area, its box's size, and its best peak.
    "extent": (2,),
    "size": (2,),
    "peak": (2,),
    "center": (2,),  # The best sighting so far.
    "score": (),
    "found": (),
    "confirmed": (),
    "attempt": (),
}
MODEL: RecordLayout = {
    "filter": (FILTER, FILTER, CHANNELS),
    "first_filter": (FILTER, FILTER, CHANNELS),
    "histograms": (BINS, 2),  # The histograms of the target and of its surroundings.
    "scan_template": (TEMPLATE, TEMPLATE, 3),
}
TABLES: RecordLayout = {
    "trials": (TRIALS, 2),  # The factors of width and height.
    "zones": (CONTEXT, CONTEXT, 2),  # Each sample's votes for the target and for its surroundings.
    "cosines": (DIRECTIONS,),
    "sines": (DIRECTIONS,),
    "window": (SHIFTS, GRID),  # Blurs the back-projection along an axis. Row 0 begins with the kernel.
    "peak_weights": (SHIFTS, SHIFTS),  # 0 on the rim, where no peak can be told.
    "focus": (FILTER, FILTER),  # How freely each cell of the filter learns.
    "scan_weights": (TEMPLATE, TEMPLATE),
}


class TrackerState(NamedTuple):
    """float32, with a row a target."""

    motion: Array
    model: Array


class TrackerParams(NamedTuple):
    # Features
    # With less context, a target's outline falls at the filter's very edge, and its box settles too large.
    context: float = 0.2  # The filter's margin, in geometric means of the box's sides...
    padding: float = 1.0  # ...plus this many pixels.
    headroom: float = 1.0  # Values are clipped this far outside the first frame's range, which counts as 1.
    min_contrast: float = 0.04  # Weaker edges are not raised to full contrast.
    brightness_gain: float = 2.5
    color_gain: float = 4.0
    min_color_mass: float = 1e-4  # A colour with a smaller fraction counts as background.
    # Response
    color_weight: float = 0.5
    move_penalty: float = 0.4  # The fraction that a peak loses at the edge of the window.
    exclusion_radius: float = 0.35  # How near to a neighbour's centre a peak is the neighbour's.
    max_size_ratio: float = 1.5  # Sides that differ by more than this factor make no neighbours.
    # While it passes through a neighbour, a target learns nothing and mostly keeps to its course.
    crossing_radius: float = 0.9
    crossing_speed: float = 0.03
    crossing_trust: float = 0.3
    # Scoring: a match is a weighted geometric mean of the response and the back-projection.
    filter_weight: float = 0.6
    first_match: float = 0.65  # No later frame matches as well as the one that was learnt.
    min_match: float = 0.1
    match_rate: float = 0.12
    unconfirmed_rate: float = 0.03  # So that a lasting, weaker match is confirmed in the end.
    # Losing and finding
    keep_score: float = 0.55
    regain_score: float = 0.58  # For a lost target, where it was heading.
    jump_score: float = 0.7  # Anywhere else...
    jump_margin: float = 1.1  # ...where it must also beat the best so far by this factor.
    confirm_score: float = 0.85
    near_radius: float = 2.0
    near_growth: float = 0.25  # A frame.
    max_near_radius: float = 8.0
    frame_parts: float = 6.0  # Along each side, so that nine frames scan all of it...
    max_scan: float = 1200.0  # ...unless a part would have more positions than this along a side.
    resized_parts: float = 3.0  # The same, for scans at another size.
    other_size: float = 1.3  # The step between the sizes that a lost target is looked for at.
    scan_color_weight: float = 1.0  # Against the template's squared error, in units of its variance.
    min_variance: float = 1e-4
    # Moving and resizing
    velocity_rate: float = 0.3
    coasting: float = 0.9
    overhang: float = 0.4  # How far outside the frame the centre may go.
    size_step: float = 0.05  # As a logarithm.
    size_damping: float = 0.03  # Added to the curvature, which a plain target hardly has.
    scale_rate: float = 0.9
    aspect_rate: float = 0.2
    aspect_pull: float = 0.01  # Towards the first box's shape.
    min_side: float = 3.0  # In pixels.
    # Learning
    peak_width: float = 0.85  # Of the response that the filter is fitted to, in cells.
    damping: float = 10.0
    first_steps: float = 20.0
    first_rate: float = 0.85  # Falling short of each step's minimum keeps the descent from zigzagging.
    filter_rate: float = 0.45
    filter_pull: float = 0.01  # Towards the first frame's filter.
    target_rate: float = 0.03
    surroundings_rate: float = 0.1
    template_rate: float = 0.1


PARAMS: RecordLayout = dict.fromkeys(TrackerParams._fields, ())


@lru_cache(maxsize=2)
def pack_params(params: TrackerParams, dtype: type) -> np.ndarray:
    """As an array of one record, which is how the kernels take it."""
    return np.array([tuple(params)], record_type(PARAMS, dtype))


def make_tables(params: TrackerParams) -> np.ndarray:
    """The TABLES, end to end."""
    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    window, moves = 1 - _square_offsets(FILTER, 0.56 * FILTER), _square_offsets(SHIFTS - 2, SHIFTS // 2)
    across = _square_offsets(CONTEXT, CONTEXT_PER_BOX / 2)
    # Whole votes add up the same in any order.
    inside = np.maximum(np.rint(64 * (1 - np.add.outer(across, across) / 1.1**2)), 0)
    scan_weights = _make_gaussian(TEMPLATE, 0.35 * TEMPLATE)
    tables = {
        "trials": np.exp(params.size_step * np.array([(0, 0), (-1, -1), (1, 1), (-1, 1), (1, -1)])),
        "zones": np.stack([inside, np.maximum.outer(across, across) > 1], axis=-1),
        "cosines": np.cos(angles),
        "sines": np.sin(angles),
        "window": [np.pad(window / window.sum(), (shift, SHIFTS - 1 - shift)) for shift in range(SHIFTS)],
        "peak_weights": np.pad(1 - params.move_penalty * np.add.outer(moves, moves), 1),
        "focus": _make_gaussian(FILTER, 0.4 * FILTER),
        "scan_weights": scan_weights / scan_weights.sum(),
    }
    return np.concatenate(
        [np.reshape(tables[name], math.prod(shape)) for name, shape in TABLES.items()], dtype=np.float32
    )


def _square_offsets(count: int, radius: float) -> np.ndarray:
    return ((np.arange(count) - (count - 1) / 2) / radius) ** 2


def _make_gaussian(count: int, sigma: float) -> np.ndarray:
    side = np.exp(-_square_offsets(count, sigma) / 2)
    return np.outer(side, side).astype(np.float32)
