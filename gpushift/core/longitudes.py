"""Where to cut the circle of longitudes, in radians, so that a region stays in one piece."""

import math

import numpy as np

ANGLE_SLACK = 1e-3  # Lets a half-precision π/2 through.
MAX_REGION = 1.5 * math.pi  # Data that spans more longitude gets the whole circle.


def fit_longitudes(sample: np.ndarray, greatest: float) -> tuple[float, float]:
    """The ends of the shortest arc that holds the sample, or of the whole circle.

    Most values keep their own convention, which the `greatest` of all shows: from −π or from 0.
    """
    start = 0.0 if greatest > math.pi + ANGLE_SLACK else -math.pi
    turn = np.sort((sample - start) % math.tau) + start
    gaps = np.diff(turn, prepend=turn[-1] - math.tau)
    cut, width = int(gaps.argmax()), math.tau - gaps.max()
    if width > MAX_REGION:
        return start, start + math.tau
    first = turn[cut] - math.tau * (2 * cut > len(turn))
    return first, first + width
