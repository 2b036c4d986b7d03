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

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.libraries import Array

PIXEL_TYPES = ("uint8", "uint16", "float32", "float64")  # What the kernels read in place.

CELL = 3  # Samples along a cell.
FILTER = 10  # Cells along the filter, which covers the box and a little context.
GRID = 26  # Cells along the window that is searched.
SHIFTS = GRID - FILTER + 1
DIRECTIONS = 8
CHANNELS = DIRECTIONS + 4  # Edge directions, then three colour differences and brightness.
LEVELS = 12  # Histogram bins along each colour.
BINS = LEVELS**3
SURVEY = 48  # Samples along the patch that the histograms are taken from.
SURVEY_PER_BOX = 20
THUMBNAIL = 6  # Pixels along the thumbnail, each the mean of POOL x POOL samples from the survey's middle.
POOL = 4
TRIALS = ((0, 0), (-1, -1), (1, 1), (-1, 1), (1, -1))  # The steps in width and height that resizing tries.
# A frame's attempts to find a target: where it was heading, NEAR there, in each of PARTS_A_FRAME parts of the
# frame, and RESIZED by -1, 1, -2 or 2 steps of `other_size` in turn.
NEAR, PARTS_A_FRAME = 1, 4
RESIZED = NEAR + PARTS_A_FRAME + 1
OTHER_SIZES = 4
SCAN_ROUNDING = 1.3  # Added to a scan's length in steps, so that whole and half lengths round safely.
TINY = 1e-12  # Keeps divisors above 0, and fading bins out of the slow denormal range.

# The columns of `State.motion`.
COLUMNS = 16  # One is spare, to align the pairs.
X, Y, WIDTH, HEIGHT, VX, VY = range(6)  # The centre coasts on while the target is lost.
SEEN_X, SEEN_Y = 6, 7  # Where it was last seen.
USUAL = 8  # The running mean of its matches.
STANDING = 9  # Its last score, or -1 while it is lost.
APART = 10  # 1 once it has stood clear of others: boxes that were drawn on one object are no rivals.
CROSSING = 11  # 1 while it passes through a rival.
FIRST_ASPECT = 12
LOW, GAIN = 13, 14  # A pixel counts as (value - LOW) * GAIN.


class State(NamedTuple):
    motion: Array  # (n, COLUMNS)
    unsure: Array  # (n,) int32: how many frames ago the tracker was last sure of each.
    filters: Array  # (n, 2, FILTER, FILTER, CHANNELS): the current one, and the first frame's.
    colours: Array  # (n, BINS, 2): the histograms of the target and of its surroundings.
    thumbnails: Array  # (n, THUMBNAIL, THUMBNAIL, 3)


class Tuning(NamedTuple):
    """In the order of the struct in kernels/track_recipe.cuh."""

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


@lru_cache(maxsize=2)
def packed(tuning: Tuning, dtype: type) -> np.void:
    """As one record, which is how the kernels take it."""
    return np.array([tuple(tuning)], [(name, dtype) for name in tuning._fields])[0]


class Tables(NamedTuple):
    """Fixed weights, on the tracker's device."""

    directions: Array  # (2, DIRECTIONS): cosines and sines.
    focus: Array  # (FILTER, FILTER): how freely each cell of the filter learns.
    window: Array  # (FILTER,): the kernel that blurs the back-projection along each axis.
    zones: Array  # (SURVEY, SURVEY, 2) int32: each sample's votes for the target and for its surroundings.
    thumbnail: Array  # (THUMBNAIL, THUMBNAIL): each pixel's weight in a scan.


def _squares(count: int, radius: float) -> np.ndarray:
    return ((np.arange(count) - (count - 1) / 2) / radius) ** 2


def _bell(count: int, sigma: float) -> np.ndarray:
    side = np.exp(-_squares(count, sigma) / 2)
    return np.outer(side, side).astype(np.float32)


def host_tables() -> Tables:
    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    window = 1 - _squares(FILTER, 0.56 * FILTER)
    across = _squares(SURVEY, SURVEY_PER_BOX / 2)
    # Whole votes add up the same in any order.
    inside = np.maximum(np.rint(64 * (1 - np.add.outer(across, across) / 1.1**2)), 0)
    outside = np.maximum.outer(across, across) > 1
    thumbnail = _bell(THUMBNAIL, 0.35 * THUMBNAIL)
    return Tables(
        directions=np.array([np.cos(angles), np.sin(angles)], np.float32),
        focus=_bell(FILTER, 0.4 * FILTER),
        window=(window / window.sum()).astype(np.float32),
        zones=np.stack([inside, outside], axis=-1).astype(np.int32),
        thumbnail=thumbnail / thumbnail.sum(),
    )
