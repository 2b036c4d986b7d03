"""The measures of tracking accuracy, and the loops that run a tracker for them."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

OFF_TARGET, ON_TARGET = 0.1, 0.5  # Overlaps.


def compute_overlaps(boxes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    ends = np.minimum(boxes[..., :2] + boxes[..., 2:4], truth[..., :2] + truth[..., 2:4])
    shared = np.clip(ends - np.maximum(boxes[..., :2], truth[..., :2]), 0, None).prod(axis=-1)
    return shared / (boxes[..., 2:4].prod(axis=-1) + truth[..., 2:4].prod(axis=-1) - shared)


def follow(kind: type, frames, box: np.ndarray) -> np.ndarray:
    """A row a frame: the box, the score, and whether it is lost."""
    tracker, rows = kind(frames[0], box), np.empty((len(frames), 6))
    rows[0] = *box, 1, 0
    for row, frame in zip(rows[1:], frames[1:], strict=True):
        _, row[:4], row[4:5], row[5:] = tracker.update(frame)
    return rows


def compute_auc(overlaps: np.ndarray) -> float:
    return (overlaps[:, None] > np.linspace(0, 1, 21)).mean()


def rate_scores(rows: np.ndarray, overlaps: np.ndarray) -> dict[str, float]:
    """How well the scores and losses of pooled frames tell those on target from those off it."""
    on, off = overlaps > ON_TARGET, overlaps < OFF_TARGET
    ranks = rankdata(np.r_[rows[on, 4], rows[off, 4]])[: on.sum()]
    return {
        "off_target": off.mean(),
        "roc_area": (ranks.mean() - (on.sum() + 1) / 2) / off.sum(),
        "lost_off_target": rows[off, 5].mean(),
        "lost_on_target": rows[on, 5].mean(),
    }


def track_detections(kind: type, frames, detections: np.ndarray, every: int, phase: int = 0) -> np.ndarray:
    """MOTChallenge rows of the targets in sight, with the detections of every `every`th frame."""
    tracker, rows = kind(frames[0]), []
    for index, frame in enumerate(frames):
        found = detections[detections[:, 0] == index + 1, 2:7] if index % every == phase else None
        ids, boxes, _, lost = tracker.update(frame, found)
        rows.append(np.column_stack([np.full(len(ids), index + 1), ids, boxes])[~lost])
    return np.concatenate(rows)


def rate_exits(kind: type, frames, truth: np.ndarray) -> dict[str, float]:
    """Start each person from the first true box: the share lost after they leave, and on target before."""
    tracker, people, gone, present = kind(frames[0]), [], [], []
    for number, frame in enumerate(frames, 1):
        _, boxes, _, lost = tracker.update(frame)
        now = {person: box for _, person, *box in truth[truth[:, 0] == number, :6].tolist()}
        for person, box, is_lost in zip(people, boxes, lost, strict=True):
            if person in now:
                present.append((*box, *now[person], is_lost))
            else:
                gone.append(is_lost)
        if new := [person for person in now if person not in people]:
            tracker.add(frame, [now[person] for person in new])
            people += new
    rows = np.array(present)
    followed = (compute_overlaps(rows[:, :4], rows[:, 4:8]) > ON_TARGET) & (rows[:, 8] == 0)
    return {"lost_after_exit": np.mean(gone or 1), "followed_before": followed.mean()}


def rate_tracks(rows: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """MOTA (Bernardin and Stiefelhagen 2008) and IDF1 (Ristani et al. 2016) of MOTChallenge rows."""
    ids, people = (np.unique(table[:, 1], return_inverse=True)[1] for table in (rows, truth))
    together, last = np.zeros((people.max() + 1, ids.max() + 1)), np.full(people.max() + 1, -1)
    matches = switches = 0
    for frame in np.intersect1d(rows[:, 0], truth[:, 0]):
        ours, theirs = rows[:, 0] == frame, truth[:, 0] == frame
        overlaps = compute_overlaps(truth[theirs, None, 2:6], rows[None, ours, 2:6])
        close, before = overlaps >= ON_TARGET, last[people[theirs]]
        together[np.ix_(people[theirs], ids[ours])] += close
        # A pair that still overlaps is kept. The rest make as many pairs as they can.
        gains = close * (1e3 + overlaps + 1e6 * (before[:, None] == ids[ours]))
        for person, track in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
            if close[person, track]:
                matches, switches = matches + 1, switches + (before[person] not in (-1, ids[ours][track]))
                last[people[theirs][person]] = ids[ours][track]
    agreed = together[linear_sum_assignment(together, maximize=True)].sum()
    return {
        "mota": (2 * matches - len(rows) - switches) / len(truth),
        "idf1": 2 * agreed / (len(rows) + len(truth)),
        "switches": switches,
    }
