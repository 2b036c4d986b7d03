"""Kruskal's algorithm, on edges that are sorted from the highest saddle down. `roots` starts as 0, 1, ..."""

import numpy as np

from gpushift.backend.jit import inline, jit


@inline
def find_root(roots: np.ndarray, node: int) -> int:
    while roots[node] != node:
        roots[node] = roots[roots[node]]  # Path halving.
        node = roots[node]
    return node


@jit
def apply_elder_rule(
    heights: np.ndarray, edges: np.ndarray, roots: np.ndarray, parents: np.ndarray, deaths: np.ndarray
) -> None:
    """Record the parent of each mode that dies, and in `deaths` the edge at which it does."""
    for edge in range(len(edges)):
        elder, younger = find_root(roots, edges[edge, 0]), find_root(roots, edges[edge, 1])
        if elder == younger:
            continue
        if heights[younger] > heights[elder] or (heights[younger] == heights[elder] and younger < elder):
            elder, younger = younger, elder
        roots[younger], parents[younger], deaths[younger] = elder, elder, edge


@jit
def flood_from_kept(edges: np.ndarray, keep: np.ndarray, roots: np.ndarray) -> None:
    """Leave each mode's root in `roots`. A kept mode is always a root."""
    for edge in range(len(edges)):
        first, second = find_root(roots, edges[edge, 0]), find_root(roots, edges[edge, 1])
        if not keep[second]:
            roots[second] = first
        elif not keep[first]:
            roots[first] = second
    for mode in range(len(roots)):
        roots[mode] = find_root(roots, mode)


@jit
def add_to_parents(youngest_first: np.ndarray, parents: np.ndarray, sums: np.ndarray) -> None:
    for mode in youngest_first:
        if parents[mode] != mode:
            sums[parents[mode]] += sums[mode]
