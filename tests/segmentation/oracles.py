"""The rules, a pixel at a time."""

import itertools

import numpy as np


def mean_shift_filter(image, radii, color_radius, max_iter=5, present=None):
    """`image` is (*spatial, channels). Returns float64 colours, and positions."""
    is_integer, shape, values = image.dtype.kind != "f", image.shape[:-1], image.astype(float)
    present = np.isfinite(values).all(axis=-1) & (True if present is None else present)
    limit = round(color_radius**2) if is_integer else color_radius**2
    places = np.moveaxis(np.indices(shape), 0, -1)
    colors, positions = values.copy(), places.copy()
    for pixel in zip(*np.nonzero(present), strict=True):
        place, color = np.array(pixel), values[pixel]
        for _ in range(max_iter):
            box = tuple(slice(max(p - r, 0), p + r + 1) for p, r in zip(place, radii, strict=True))
            near = present[box] & (((values[box] - color) ** 2).sum(axis=-1) <= limit)
            if not near.any():
                break
            reciprocal = 1 / near.sum()
            new_place = np.rint(places[box][near].sum(axis=0) * reciprocal).astype(int)
            new_color = (
                np.rint(values[box][near].sum(axis=0) * reciprocal)
                if is_integer
                else values[box][near].mean(0)
            )
            change = np.abs(new_place - place).sum()
            converged = change == 0 or (change == 1 and np.allclose(new_color, color, rtol=1e-13, atol=0))
            place, color = new_place, new_color
            if converged:
                break
        colors[pixel], positions[pixel] = color, place
    return colors, positions


def links(shape, axes):
    """Each pair of neighbours, with the index of its weight."""
    for pixel in itertools.product(*map(range, shape)):
        for k, axis in enumerate(range(3 - axes, 3)):
            if pixel[axis] + 1 < shape[axis]:
                yield pixel, tuple(p + (a == axis) for a, p in enumerate(pixel)), (k, *pixel)


def label_components(weights, params, no_link):
    shape = weights.shape[1:]
    roots = np.arange(np.prod(shape)).reshape(shape)

    def cell(pixel):
        return tuple(
            (p + first) // side for p, first, side in zip(pixel, params.origin, params.cell, strict=True)
        )

    def join(first, second):
        low, high = sorted((roots[first], roots[second]))
        roots[roots == high] = low

    every = [(int(weights[at]), p, q) for p, q, at in links(shape, len(weights)) if weights[at] != no_link]
    for weight, p, q in every:
        if weight <= params.tolerance and cell(p) == cell(q):
            join(p, q)
    for _ in range(params.rounds):
        lightest = {}
        for order, (weight, p, q) in enumerate(every):
            leaves_cell = cell(p) != cell(q)
            candidate = (weight + leaves_cell * params.boundary_margin, leaves_cell, order, p, q)
            for root in (roots[p], roots[q]) if roots[p] != roots[q] else ():
                lightest[root] = min(lightest.get(root, candidate), candidate)
        sizes = np.bincount(roots.ravel())
        for root, (_, leaves_cell, _, p, q) in lightest.items():
            if sizes[root] < params.min_size and not leaves_cell:
                join(p, q)
    return roots
