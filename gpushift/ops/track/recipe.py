"""Every size, constant and weight table of the tracker, and the layout of its state.

Each frame, for each target:

1. Look: resample the frame around the predicted box, and describe it as a grid of cells.
2. Locate: correlate the cells with the target's filter, and blend in the blurred back-projection of its
   colours. Take the best peak that no rival has claimed. Its height over the usual one is the score.
3. If the score is too low, scan for the target's thumbnail and colours, and look and locate at the best
   place of each scan: the neighbourhood, then a few parts of the frame, and last a part at another size.
   If those fail too, the target is lost, and coasts. After any such failure the tracker is unsure: it scans
   on, and learns nothing, until a high score confirms.
4. Resize: try the filter on a larger, a smaller, a wider and a taller box.
5. Learn: take one step of steepest descent on the filter, and survey the colours in and around the box.

Rivals are other targets of about the same size. Lengths count in boxes unless they say otherwise, so
following a target costs the same in a frame of any size.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.libraries import Array
from gpushift.ops.track.records import Layout, record_type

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
SURVEY = 48  # Samples along the patch that the histograms are taken from.
SURVEY_PER_BOX = 20
THUMBNAIL = 6  # Pixels along the thumbnail, each the mean of POOL x POOL samples from the survey's middle.
POOL = 4
THUMBNAIL_MARGIN = (SURVEY - THUMBNAIL * POOL) // 2
SCAN_PITCH = POOL / SURVEY_PER_BOX  # A thumbnail's pixel.
SCAN_ROUNDING = 1.3  # Added to a scan's length in pitches, so that whole and half lengths round safely.
SAME, SMALLER, LARGER, TALLER, WIDER, TRIALS = range(6)  # The boxes that resizing tries, and their number.
# A frame's attempts to find a target: where it was heading, NEAR there, in each of PARTS_PER_FRAME parts of
# the frame, and RESIZED to each of the OTHER_SIZES in turn.
NEAR, PARTS_PER_FRAME = 1, 4
RESIZED = NEAR + PARTS_PER_FRAME + 1
OTHER_SIZES = 4
MAX_UNSURE = 1 << 20  # The count of frames starts again here, while float32 still holds it exactly.
TINY = 1e-12  # Keeps divisors above 0, and fading bins out of the slow denormal range.

MOTION: Layout = {
    "place": (2,),  # The centre, which coasts on while the target is lost.
    "size": (2,),
    "velocity": (2,),
    "seen": (2,),  # Where it was last seen.
    "low": (),  # A pixel counts as (value - low) * gain.
    "gain": (),
    "usual": (),  # The running mean of its matches.
    "standing": (),  # Its last score, or -1 while it is lost.
    "unsure": (),  # How many frames ago the tracker was last sure of it.
    "apart": (),  # 1 once it has stood clear of others: boxes that were drawn on one object are no rivals.
    "crossing": (),  # 1 while it passes through a rival.
    "first_aspect": (),
}
MODEL: Layout = {
    "filter": (FILTER, FILTER, CHANNELS),
    "first_filter": (FILTER, FILTER, CHANNELS),
    "colours": (BINS, 2),  # The histograms of the target and of its surroundings.
    "thumbnail": (THUMBNAIL, THUMBNAIL, 3),
}
TABLES: Layout = {
    "trials": (TRIALS, 2),  # The factors of width and height.
    "zones": (SURVEY, SURVEY, 2),  # Each sample's votes for the target and for its surroundings.
    "cosines": (DIRECTIONS,),
    "sines": (DIRECTIONS,),
    "window": (
        SHIFTS,
        GRID,
    ),  # Blurs the back-projection along an axis. The first row begins with the kernel.
    "peak_weights": (SHIFTS, SHIFTS),  # 0 on the rim, where no peak can be told.
    "focus": (FILTER, FILTER),  # How freely each cell of the filter learns.
    "scan_weights": (THUMBNAIL, THUMBNAIL),
    "other_sizes": (OTHER_SIZES,),
    # By attempt: the score to reach, and the parts along a side of the frame. Of those, it scans the one
    # numbered first_part + floor(pace * unsure).
    **dict.fromkeys(("needed", "parts", "first_part", "pace"), (RESIZED + 1,)),
}


class State(NamedTuple):
    """float32, with a row a target."""

    motion: Array
    model: Array


class Tuning(NamedTuple):
    # Looking
    # With less context, a target's outline falls at the filter's very edge, and its box settles too large.
    context: float = 0.2  # The filter's margin, in geometric means of the box's sides...
    padding: float = 1.0  # ...plus this many pixels.
    headroom: float = 1.0  # Values are clipped this far outside the first frame's range, which counts as 1.
    faint_edge: float = 0.04  # Weaker edges are not raised to full contrast.
    brightness_gain: float = 2.5
    colour_gain: float = 4.0
    rare_colour: float = 1e-4  # A colour with a smaller share counts as background.
    # Locating
    colour_share: float = 0.5
    move_penalty: float = 0.4  # The share that a peak loses at the edge of the window.
    claim: float = 0.35  # How near to a rival's centre a peak is the rival's.
    rival_size: float = 1.5  # Sides that differ by more than this factor make no rivals.
    # While it passes through a rival, a target learns nothing and mostly keeps to its course.
    crossing_reach: float = 0.9
    crossing_speed: float = 0.03
    crossing_trust: float = 0.3
    # Scoring: a match is a weighted geometric mean of the response and the back-projection.
    filter_weight: float = 0.6
    first_usual: float = 0.65  # No later frame matches as well as the one that was learnt.
    least_usual: float = 0.1
    usual_rate: float = 0.12
    unsure_rate: float = 0.03  # So that a lasting, weaker match is confirmed in the end.
    # Losing and finding
    keep_score: float = 0.55
    regain_score: float = 0.58  # For a lost target, where it was heading.
    jump_score: float = 0.7  # Anywhere else...
    jump_margin: float = 1.1  # ...where it must also beat the best so far by this factor.
    confirm_score: float = 0.85
    near_reach: float = 2.0
    near_growth: float = 0.25  # A frame.
    near_limit: float = 8.0
    frame_parts: float = 6.0  # Along each side, so that nine frames scan all of it...
    scan_limit: float = 1200.0  # ...unless a part would have more positions than this along a side.
    resized_parts: float = 3.0  # The same, for scans at another size.
    other_size: float = 1.3  # The step between the sizes that a lost target is looked for at.
    scan_colour_weight: float = 1.0  # Against the thumbnail's squared error, in units of its variance.
    least_variance: float = 1e-4
    # Moving and resizing
    velocity_rate: float = 0.3
    coasting: float = 0.9
    overhang: float = 0.4  # How far outside the frame the centre may go.
    size_step: float = 0.05  # As a logarithm.
    size_damping: float = 0.03  # Added to the curvature, which a plain target hardly has.
    scale_rate: float = 0.9
    aspect_rate: float = 0.2
    aspect_pull: float = 0.01  # Towards the first box's shape.
    smallest_side: float = 3.0  # In pixels.
    # Learning
    peak_width: float = 0.85  # Of the response that the filter is fitted to, in cells.
    damping: float = 10.0
    first_steps: float = 20.0
    first_rate: float = 0.85  # Falling short of each step's minimum keeps the descent from zigzagging.
    filter_rate: float = 0.45
    filter_pull: float = 0.01  # Towards the first frame's filter.
    target_rate: float = 0.03
    surroundings_rate: float = 0.1
    thumbnail_rate: float = 0.1


TUNING: Layout = dict.fromkeys(Tuning._fields, ())


@lru_cache(maxsize=2)
def packed(tuning: Tuning, dtype: type) -> np.ndarray:
    """As an array of one record, which is how the kernels take it."""
    return np.array([tuple(tuning)], record_type(TUNING, dtype))


@lru_cache(maxsize=2)
def host_tables(tuning: Tuning) -> np.ndarray:
    """The TABLES, end to end."""
    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    window, moves = 1 - _squares(FILTER, 0.56 * FILTER), _squares(SHIFTS - 2, SHIFTS // 2)
    across = _squares(SURVEY, SURVEY_PER_BOX / 2)
    # Whole votes add up the same in any order.
    inside = np.maximum(np.rint(64 * (1 - np.add.outer(across, across) / 1.1**2)), 0)
    scan_weights = _bell(THUMBNAIL, 0.35 * THUMBNAIL)
    attempts = [
        (tuning.keep_score, 0, 0, 0),
        (tuning.jump_score, 0, 0, 0),
        *((tuning.jump_score, tuning.frame_parts, part, PARTS_PER_FRAME) for part in range(PARTS_PER_FRAME)),
        (tuning.confirm_score, tuning.resized_parts, 0, 1 / OTHER_SIZES),
    ]
    tables = {
        "trials": np.exp(tuning.size_step * np.array([(0, 0), (-1, -1), (1, 1), (-1, 1), (1, -1)])),
        "zones": np.stack([inside, np.maximum.outer(across, across) > 1], axis=-1),
        "cosines": np.cos(angles),
        "sines": np.sin(angles),
        "window": [np.pad(window / window.sum(), (shift, SHIFTS - 1 - shift)) for shift in range(SHIFTS)],
        "peak_weights": np.pad(1 - tuning.move_penalty * np.add.outer(moves, moves), 1),
        "focus": _bell(FILTER, 0.4 * FILTER),
        "scan_weights": scan_weights / scan_weights.sum(),
        "other_sizes": tuning.other_size ** np.array([-1, 1, -2, 2]),
        **dict(zip(("needed", "parts", "first_part", "pace"), np.transpose(attempts), strict=True)),
    }
    return np.concatenate(
        [np.reshape(tables[name], math.prod(shape)) for name, shape in TABLES.items()], dtype=np.float32
    )


def _squares(count: int, radius: float) -> np.ndarray:
    return ((np.arange(count) - (count - 1) / 2) / radius) ** 2


def _bell(count: int, sigma: float) -> np.ndarray:
    side = np.exp(-_squares(count, sigma) / 2)
    return np.outer(side, side).astype(np.float32)
