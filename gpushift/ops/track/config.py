"""Every size, constant and weight table of the tracker, and the layout of its state.

Each frame, for each target:

1. Features: resample the frame around the predicted box into a grid of cells of edge directions and colour.
2. Response: correlate the cells with the target's filter, and blend in the blurred back-projection of its
   colours (as Staple does: Bertinetto et al. 2016). Take the best peak that no neighbour excludes.
3. Cues: at the peak, read both maps, and the normalized correlation with two templates, of the reference
   view and of recent views. Their mean is the match, which decides where the target is. A running mean that
   leans on the reference is the evidence, which gives the score and decides whether it is lost.
4. Search: if the match is poor, scan for the target's colours, and repeat 1 to 3 at the best place of each
   scan: the neighbourhood, a part of the frame, and a part at another size. A lost target learns nothing.
5. Size: try the filter on a larger, a smaller, a wider and a taller box, and follow the colours' outline.
6. Update: a step of steepest descent on the filter for this window, and one for a remembered window (as ECO
   keeps samples: Danelljan et al. 2017). The histograms and templates are running means.

A detection that was matched to the target takes the predicted box's place, and renews the reference.

Lengths count in boxes unless they say otherwise, so a target costs the same in a frame of any size.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.libraries import Array
from gpushift.ops.track.records import RecordLayout, record_type

PIXEL_TYPES = ("uint8", "uint16", "int16", "float32", "float64")  # What the kernels read in place.

CELL = 2  # Samples along a cell.
# A cell's edges overlap its neighbours' by a sample, so that they vary smoothly as the target moves.
TAPS, OUTER_TAP, INNER_TAP = CELL + 2, 1 / 6, 1 / 3
FILTER = 10  # Cells along the filter, which covers the box and a little context.
GRID = 26  # Cells along the window that is searched. No more fit in 64 KB of shared memory.
SHIFTS = GRID - FILTER + 1
RIM = 2  # Samples beyond the cells: one for the overlap, and one for its gradient.
SIDE = GRID * CELL + 2 * RIM  # Samples along the window.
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
# Where the back-projection is averaged: on a box's left and right edges, on the other two, in it, around it.
SIDES, ENDS, INSIDE, OUTSIDE = range(4)
RESPONSE, COLOR, REFERENCE, RECENT = range(4)  # The cues.
FIRST_STEPS = 20  # Of descent on a new filter. More gain nothing.
FIRST_RATE = 1.0  # Each goes to its minimum. Shorter ones on one window are chaotic, and magnify rounding.
MEMORY_INTERVAL = 7  # Frames between remembered windows, so that one differs from the current window.
# A frame's attempts to find a target: where it was heading, NEAR there, in one FAR part of the frame, and
# in a part RESIZED to each of the OTHER_SIZES in turn.
NEAR, FAR, RESIZED = 1, 2, 3
FRAME_PARTS = 3  # Along each side, so that nine frames scan all of it...
MAX_SCAN = 2400  # ...unless a part would have more positions than this along a side.
MAX_NEAR_RADIUS = 6.0  # Bounds the time of the NEAR scan.
OTHER_SIZES, OTHER_SIZE_STEP = 4, 1.3  # The filter bears half such a step, so these cover 0.5 to 1.9 times.
CANDIDATES = 4  # The nearest detections, which are compared with a target's appearance...
MAX_DISTANCE = 3.0  # ...if they lie within this. No appearance makes up for more.
MIN_CONFIDENCE = 0.1  # Weaker detections are ignored, as in ByteTrack.
NO_DETECTOR, MISSED, MATCHED = range(3)  # What a frame's detections say of a target.

UNFOUND_EVIDENCE = 0.9  # Of the threshold: the most that a target has in a frame with no sighting.
HEADROOM = 1.0  # Values are clipped this far outside the first frame's range, which counts as 1.
MIN_SIDE = 3.0  # In pixels: a smaller box has too few for a gradient.
MIN_SHOWN = 0.7  # With less of its box in the frame, a target would learn the repeated edge.
OVERHANG = 0.4  # How far outside the frame the centre may go: a tenth of the box still shows.
MIN_VARIANCE = 1e-4  # Added to a template's, so that a blank one correlates with nothing.
MIN_COLOR_CONTRAST = 0.1  # Added to the back-projection's, in and around a box, before dividing by it.
MAX_COUNT = 1 << 20  # Counts of frames stop or start again here, while float32 still holds them exactly.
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
    "evidence": (),
    "score": (),
    "frames_lost": (),
    "frames_learned": (),
    "frames_unseen": (),  # Since its last detection or, if it has had none, since it was last in sight.
    "hits": (),  # The detections that it has taken.
    "misses": (),  # The detector's runs since the last of them.
    "is_distinct": (),  # 1 once it has stood alone. Until then two boxes may share one object.
    "is_crossing": (),
    "has_crossed": (),
    "has_reference": (),  # 0 for a target of format version 0, until it is next seen.
    "reference_aspect": (),
    "reference_outline": (2,),
}
# One frame's work on one target.
SEARCH: RecordLayout = {
    "verdict": (),  # NO_DETECTOR, MISSED or MATCHED.
    "attempt": (),
    "window": (2,),  # This attempt: the centre and extent of its area, its box's size, and its best peak.
    "extent": (2,),
    "size": (2,),
    "peak": (2,),
    "center": (2,),  # The best sighting so far.
    "match": (),
    "likeness": (),
    "found": (),
    "jumped": (),  # Whether a scan found it.
    "score": (),
    "reference_rate": (),  # What to learn: the rates of the two templates...
    "recent_rate": (),
    "stored": (),  # ...the place in the memory for this window, or -1, and the one to learn again.
    "replayed": (),
    "mirrored": (),
}
MODEL: RecordLayout = {
    "filter": (FILTER, FILTER, CHANNELS),
    "reference": (FILTER, FILTER, CHANNELS),  # The templates: running means of unit patterns.
    "recent": (FILTER, FILTER, CHANNELS),
    "memory": (2, GRID, GRID, CHANNELS),  # The reference window, and a recent one.
    "memory_shifts": (2, 2),  # Where the target is in each.
    "arrivals": (4,),  # CUDA's count of the blocks that are done, padded to 16 bytes. 0 between frames.
    "histograms": (BINS, 2),  # The histograms of the target and of its surroundings.
    "scan_template": (TEMPLATE, TEMPLATE, 3),
}
TABLES: RecordLayout = {
    "outline": (CONTEXT, CONTEXT, 4),  # Each sample's weight in the means SIDES to OUTSIDE.
    "trials": (TRIALS, 2),  # The factors of width and height.
    "zones": (CONTEXT, CONTEXT, 2),  # Each sample's votes for the target and for its surroundings.
    "cosines": (DIRECTIONS,),
    "sines": (DIRECTIONS,),
    "window": (SHIFTS, GRID),  # Blurs the back-projection along an axis. Row 0 begins with the kernel.
    "peak_weights": (2, SHIFTS, SHIFTS),  # 0 where no peak counts. The second are for a detection's window.
    "focus": (FILTER, FILTER),  # How freely each cell of the filter learns.
    "pattern_weights": (FILTER, FILTER),  # Their squares sum to 1.
    "scan_weights": (TEMPLATE, TEMPLATE),
}


class TrackerState(NamedTuple):
    """float32, with a row a target."""

    motion: Array
    model: Array


class TrackerParams(NamedTuple):
    """Each comment says what its number trades. bench/accuracy/tracking_tune.py searched for most of them."""

    # Features
    context: float = 0.06  # The filter's margin, in mean sides. With more it follows the background...
    padding: float = 1.0  # ...plus this many pixels, over which a small target's outline is blurred.
    min_contrast: float = 0.065  # Weaker edges are mostly noise, and are not raised to full contrast.
    brightness_gain: float = 2.5  # These two bring typical values to about the edges' spread.
    color_gain: float = 4.0
    min_color_mass: float = 2e-5  # Far under one sample's vote: only an unseen colour counts as background.
    # Position
    color_weight: float = 0.4  # Colour bears deformation, and the filter is the more exact.
    move_penalty: float = 0.63  # What a peak loses at the window's edge, where most are look-alikes.
    velocity_rate: float = 0.2  # Higher rates follow the camera's shake.
    coasting: float = 0.93  # A hidden target's speed halves in ten frames.
    # Neighbours. Alike targets that cross learn nothing, and mostly keep to their courses.
    max_size_ratio: float = 2.0  # Boxes that differ more are a part and a whole, which may share a place.
    exclusion_radius: float = 0.35  # About the width of a peak, which is the neighbour's within this.
    crossing_radius: float = 0.8  # Within this, each box holds part of the other target...
    crossing_speed: float = 0.08  # ...and below this, a frame, the two travel together and must still learn.
    crossing_trust: float = 0.4  # The share of a sighting against the course.
    # Score. The likeness is about 0.7 at the start, 0.5 on a changed target, and 0.2 elsewhere.
    first_evidence: float = 0.7  # Also after a detection.
    evidence_rate: float = 0.25  # Outlasts a frame or two of blur.
    min_evidence: float = 0.31  # About 1% of the frames that are on target fall below.
    score_slope: float = 15.0  # Changes no decision. The score is then 0.95 at a likeness of 0.5.
    # Losing and finding. The more places are tried, the better the best wrong one matches.
    min_continuity: float = 0.29  # Where it was heading. A blank frame reaches 0.25, by colour alone.
    search_match: float = 0.56  # A poorer match may be a drift, so the neighbourhood is scanned.
    jump_match: float = 0.52  # Nearby. Lower finds more targets again, and more look-alikes.
    far_match: float = 0.55  # Anywhere.
    return_match: float = 0.72  # After it has left, or at another size: above what others in a crowd reach.
    return_frames: float = 8.0  # Among others like it, half of that is needed after so long lost.
    jump_margin: float = 0.11  # In likeness, over the place in hand, so that twins do not take turns.
    near_radius: float = 1.8  # In mean sides: twice as far as the window sees...
    near_growth: float = 0.1  # ...and a walker's pace more for each frame lost.
    scan_color_weight: float = 1.5  # Over the template's error in variances. With more, plain patches win.
    # Size
    size_step: float = 0.058  # As a logarithm: a third of a cell at the box's edge, and the most in a frame.
    size_damping: float = 0.037  # Added to the curvature, which a plain target hardly has.
    aspect_rate: float = 0.23  # Shape is measured with more noise than scale.
    aspect_pull: float = 0.024  # Towards the reference's shape, which stops a random walk.
    outline_rate: float = 0.04  # Colour only nudges the edges, since it leaks into like backgrounds.
    # Learning
    peak_width: float = 0.7  # Of the wanted response, in cells. Narrower is more exact, and less tolerant.
    damping: float = 11.0  # Shortens the step on a faint window, whose noise it would fit.
    filter_rate: float = 0.58  # The share of the way to each step's minimum, so that no one window rules.
    target_rate: float = 0.012  # Slow, so that an occluder's colours do not become the target's...
    surroundings_rate: float = 0.1  # ...while the surroundings change as it moves.
    template_rate: float = 0.18  # The recent template spans about five frames: one pose.
    scan_rate: float = 0.015  # The scan's must outlast the frames in which the target was being covered.
    # Detections. Boxes are running means, as a detector's jitter more than the tracker's.
    center_memory: float = 2.5  # After this many frames without one, a detection counts as half.
    size_memory: float = 4.0  # Size changes more slowly.
    reference_rate: float = 0.15  # One box around two people must not replace the reference.
    miss_penalty: float = 0.12  # Off the evidence, for each run that missed it: a clear target bears three.
    distance_cost: float = 0.26  # Off a detection's match, for each box of distance...
    match_bonus: float = 0.2  # ...so that one within 0.8 is taken however it looks.
    distance_growth: float = 0.1  # As `near_growth`.
    duplicate_distance: float = 0.6  # Boxes this near overlap by over a quarter.


PARAMS: RecordLayout = dict.fromkeys(TrackerParams._fields, ())


@lru_cache(maxsize=2)
def pack_params(params: TrackerParams, dtype: type) -> np.ndarray:
    """As an array of one record, which is how the kernels take it."""
    return np.array([tuple(params)], record_type(PARAMS, dtype))


def make_tables(params: TrackerParams) -> np.ndarray:
    """The TABLES, end to end."""
    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    window, moves = (1 - _square_offsets(FILTER, 0.48 * FILTER)), _square_offsets(SHIFTS - 2, SHIFTS // 2)
    across = _square_offsets(CONTEXT, CONTEXT_PER_BOX / 2)  # 1 on the box's edge.
    # Epanechnikov weights. Whole votes add up the same in any order.
    inside = np.maximum(np.rint(64 * (1 - np.add.outer(across, across))), 0)
    outside = np.maximum.outer(across, across) > 1
    # A band that straddles the middle half of each edge, where even a round target touches its box.
    sides = np.outer(across < 0.5**2, np.maximum(1 - abs(np.sqrt(across) - 0.93) / 0.25, 0))
    outline = np.stack([sides, sides.T, inside, outside], axis=-1)
    anywhere = np.pad(1 - params.move_penalty * np.add.outer(moves, moves), 1)  # No peak shows on the rim.
    central = _square_offsets(SHIFTS, 0.25 * FILTER) < 1  # A detector's boxes are seldom further off.
    pattern_weights, scan_weights = (
        _make_gaussian(FILTER, 0.3 * FILTER),
        _make_gaussian(TEMPLATE, 0.35 * TEMPLATE),
    )
    tables = {
        "outline": outline / outline.sum(axis=(0, 1)),
        "trials": np.exp(params.size_step * np.array([(0, 0), (-1, -1), (1, 1), (-1, 1), (1, -1)])),
        "zones": np.stack([inside, outside], axis=-1),
        "cosines": np.cos(angles),
        "sines": np.sin(angles),
        "window": [np.pad(window / window.sum(), (shift, SHIFTS - 1 - shift)) for shift in range(SHIFTS)],
        "peak_weights": [anywhere, np.outer(central, central)],
        "focus": _make_gaussian(FILTER, 0.45 * FILTER),
        "pattern_weights": np.sqrt(pattern_weights / pattern_weights.sum()),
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
