"""Plain float64 versions that hold every distance at once, and data whose clusters are known."""

import numpy as np

SHIFT_WEIGHTS = {
    "epanechnikov": lambda u: 1.0 * (u <= 1),
    "biweight": lambda u: np.maximum(1 - u, 0),
    "gaussian": lambda u: np.exp(-u / 2) * (u <= 36),
}


def squared_distances(queries, points, curvature=0):
    squares = (queries[:, None] - points) ** 2
    return squares.sum(axis=2) - (2 * squares[..., -1] if curvature < 0 else 0)


def window_weights(queries, points, bandwidth, kernel, weights=1.0, inv_sq_factor=1.0, curvature=0):
    return weights * SHIFT_WEIGHTS[kernel](
        squared_distances(queries, points, curvature) * inv_sq_factor / bandwidth**2
    )


def climb(seeds, points, bandwidth, kernel, weights=1.0, tolerance=1e-3, max_steps=300):
    """End points, and the steps that each seed took."""
    positions, steps, moving = seeds.astype(float), np.zeros(len(seeds), int), np.arange(len(seeds))
    for _ in range(max_steps):
        pulls = window_weights(positions[moving], points, bandwidth, kernel, weights)
        means = pulls @ points / pulls.sum(axis=1, keepdims=True)
        going = np.linalg.norm(means - positions[moving], axis=1) > tolerance * bandwidth
        positions[moving], steps[moving], moving = means, steps[moving] + 1, moving[going]
        if not len(moving):
            break
    return positions, steps


def flat_modes(points, bandwidth, weights):
    """The centre of each point's cluster, under the Epanechnikov kernel."""
    tops, kept = climb(points, points, bandwidth, "epanechnikov", weights)[0], []
    heights = window_weights(tops, points, bandwidth, "biweight", weights).sum(axis=1)
    apart = squared_distances(tops, tops)
    for top in np.argsort(-heights):
        if (apart[top, kept] > bandwidth**2).all():
            kept.append(top)
    return tops[kept][apart[:, kept].argmin(axis=1)]


def grid_blurred(points, side):
    for _ in range(30):
        cells = np.round(points / side)
        pulls = 1.0 * (abs(cells[:, None] - cells).max(axis=2) <= 1)
        points = pulls @ points / pulls.sum(axis=1, keepdims=True)
    return points


def blobs(sizes, centres, spreads=1.0, seed=0):
    """Gaussian clusters in shuffled order, and each point's cluster."""
    rng, centres = np.random.default_rng(seed), np.array(centres, float).reshape(len(sizes), -1)
    truth = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    noise = rng.normal(size=(len(truth), centres.shape[1]))
    return centres[truth] + noise * np.broadcast_to(spreads, len(sizes))[truth, None], truth


def corners(count, dimensions, apart):
    """Centres that are all `apart` from each other."""
    return np.eye(count, dimensions) * apart / np.sqrt(2)


def agreement(labels, truth):
    """The share of points in clusters that match one true cluster each way."""
    table = np.zeros((labels.max() + 2, truth.max() + 1))
    np.add.at(table, (labels + 1, truth), 1)
    return min(table[1:].max(axis=0).sum(), table[1:].max(axis=1).sum()) / len(truth)
