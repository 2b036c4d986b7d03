"""Window sums in array code, over the leaves of a tree.

Each query meets the box of every leaf, and then only the points of the leaves that its window cuts.
"""

from gpushift.backend.arrays import cast, namespace, scatter, zeros
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.mean_shift.rule import Rule
from gpushift.ops.spatial_index.portable import FAN, Cloud, Tree, middle, squared_norms

_MIN_PAIRS = 100_000
_CROWD = 300  # Queries, which tiles serve sooner if their windows are wider than a leaf.


def leaves_pay(queries: Array, cloud: Cloud, rule: Rule) -> bool:
    assert cloud.tree is not None
    if queries.shape[0] * cloud.points.shape[0] < chunk_size(_MIN_PAIRS, queries):
        return False
    if queries.shape[0] < _CROWD or cloud.curvature < 0 or not rule.is_flat:
        return True
    sides = _of_leaves(cloud.tree.highs - cloud.tree.lows, cloud.tree.leaves.shape[0])[:-1, :].T
    return 4 * rule.limit < float(middle(squared_norms(sides)[:, None])[0])  # synchronize


def sums_by_leaves(queries: Array, tree: Tree, curvature: int, rule: Rule) -> Array:
    xp, count, parts = namespace(queries), tree.leaves.shape[0], []
    totals, lows, highs = (_of_leaves(nodes, count) for nodes in (tree.sums, tree.lows, tree.highs))
    for span in iter_slices(queries.shape[0], chunk_size(1 << 16, queries) // count + 1):
        some = queries[span, :]
        near, far = _distances_to_boxes(some, lows, highs, curvature)
        cut = near * lows[-1:, :] <= rule.limit
        if rule.is_flat:
            inside = far * highs[-1:, :] <= rule.limit
            sums, cut = cast(inside, totals.dtype) @ totals.T, cut & ~inside
        else:
            sums = zeros((some.shape[0], totals.shape[0]), some.dtype, some)
        asking, asked = xp.nonzero(cut)  # synchronize
        for pairs in iter_slices(asking.shape[0], chunk_size(1 << 10, queries)):
            leaves, centres = xp.take(tree.leaves, asked[pairs], axis=0), xp.take(some, asking[pairs], axis=0)
            sums = scatter(sums, asking[pairs], _leaf_sums(centres, leaves, curvature, rule))
        parts.append(sums)
    return xp.concat(parts)


def _of_leaves(nodes: Array, count: int) -> Array:
    """What the bottom nodes hold about their children, as a column for each of the `count` leaves."""
    xp, bottom = namespace(nodes), nodes[: -(-count // FAN), ...]
    return xp.reshape(xp.permute_dims(bottom, (1, 0, 2)), (nodes.shape[1], -1))[:, :count]


def _distances_to_boxes(queries: Array, lows: Array, highs: Array, curvature: int) -> tuple[Array, Array]:
    """The least and the greatest squared distance from each query to each box."""
    xp, places = namespace(queries), queries.T[:, :, None]
    below, above = lows[:-1, None, :] - places, places - highs[:-1, None, :]
    inner, outer = xp.maximum(below, above), xp.minimum(below, above)
    inner = xp.maximum(inner, xp.zeros_like(inner[:1, :1, :]))
    inner *= inner
    outer *= outer
    if curvature < 0:
        near = xp.sum(inner[:-1, ...], axis=0) - outer[-1, ...]
        return near, xp.sum(outer[:-1, ...], axis=0) - inner[-1, ...]
    return xp.sum(inner, axis=0), xp.sum(outer, axis=0)


def _leaf_sums(queries: Array, leaves: Array, curvature: int, rule: Rule) -> Array:
    """The sums of one leaf for each query."""
    xp, gaps = namespace(queries), leaves[:, : queries.shape[1], :] - queries[:, :, None]
    squared = squared_norms(xp.matrix_transpose(gaps), curvature) * leaves[:, -1, :]
    pulls = (rule.weights(squared) * leaves[:, -2, :])[:, None, :]
    return xp.concat([xp.sum(pulls * leaves[:, :-2, :], axis=2), xp.sum(pulls, axis=2)], axis=1)
