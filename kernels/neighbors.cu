// The nearest point of the tree to each query, the first of those that tie.
#include "tree.cuh"

// A warp a query. A first descent toward the query gives a bound that prunes the full walk.
template <int D>
__global__ void __launch_bounds__(BLOCK, 1)
    nearest(const double* queries, i64 count, TREE_PARAMETERS, const i64* order, i64* indices, double* distances) {
    const Tree tree = TREE;
    const i64 query = global_thread() / WARP;
    const int lane = lane_of_thread(), curvature = tree.curvature;
    if (query >= count) return;
    double x[D];
#pragma unroll
    for (int axis = 0; axis < D; axis++) x[axis] = queries[query * D + axis];

    const double far_away = infinity();
    double best = far_away, index = 0;  // A double holds any index, and shares warp_min.
    const auto gap_to_child = [&](i64 node) {
        const i64 box = node * (D + 1) * WARP + lane;
        const double near = distances_between(x, x, tree.lows + box, tree.highs + box, curvature).near;
        return near < far_away && tree.lows[box] <= tree.highs[box] ? near : far_away;
    };
    const auto visit_leaf = [&](i64 leaf) {
        const double squared = squared_distance(x, tree.leaf(leaf) + lane, curvature);
        if (!__any_sync(ALL_LANES, squared <= best)) return;
        const double least = warp_min(squared);
        const double first = warp_min(squared == least ? (double)order[leaf * WARP + lane] : far_away);
        index = least < best ? first : fmin(first, index);
        best = least;
    };
    i64 node = tree.root;
    while (node >= 0) {
        const double gap = gap_to_child(node);
        const int child = __ffs(__ballot_sync(ALL_LANES, gap == warp_min(gap))) - 1;
        node = firsts[node] < 0 ? firsts[node] - child : firsts[node] + child;
    }
    visit_leaf(~node);
    const auto enters = [&](i64 parent) {
        const double gap = gap_to_child(parent);
        return gap <= best && gap < far_away;
    };
    walk(tree, enters, visit_leaf);
    if (lane == 0) indices[query] = (i64)index, distances[query] = fmax(best, 0.0);
}

// A query a thread, against every point of a few leaves.
template <int D>
__global__ void nearest_of_few(const double* queries, i64 count, TREE_PARAMETERS, const i64* order, int points,
                               i64* indices, double* distances) {
    const Tree tree = TREE;
    const i64 query = global_thread();
    if (query >= count) return;
    double x[D], best = infinity();
    i64 index = 0;
#pragma unroll
    for (int axis = 0; axis < D; axis++) x[axis] = queries[query * D + axis];
    for (int place = 0; place < points; place++) {
        const double squared = squared_distance(x, tree.leaf(place / WARP) + place % WARP, tree.curvature);
        if (squared < best || (squared == best && order[place] < index)) best = squared, index = order[place];
    }
    indices[query] = index, distances[query] = fmax(best, 0.0);
}
