// Walking the tree of ops/spatial_index/portable.py. A warp walks as one, with a lane for each child of a node
// or point of a leaf, so every load is coalesced and no lane diverges.
#include "common.cuh"

struct Tree : TreeShape {
    const double *leaves, *sums, *lows, *highs;
    const i64* firsts;

    __device__ const double* leaf(i64 number) const { return leaves + number * leaf_rows * WARP; }
    __device__ int weight_row() const { return leaf_rows - 2; }
};

// Arrays arrive as separate arguments, in the order of `tree_arguments` in ops/spatial_index/cuda.py.
#define TREE_PARAMETERS                                                                     \
    const double *leaves, const double *node_sums, const double *lows, const double *highs, \
        const i64 *firsts, TreeShape tree_shape
#define TREE {tree_shape, leaves, node_sums, lows, highs, firsts}

// On the hyperboloid the last axis counts against the distance.
template <int D>
__device__ __forceinline__ bool is_time(int axis, int curvature) {
    return axis == D - 1 && curvature < 0;
}

// Squares are not fused with their sum, so that ties at a window's edge fall as they do on the CPU.
template <int D>
__device__ __forceinline__ double squared_distance(const double (&x)[D], const double* point, int curvature) {
    double squared = 0;
#pragma unroll
    for (int axis = 0; axis < D; axis++) {
        const double gap = point[axis * WARP] - x[axis], square = __dmul_rn(gap, gap);
        squared = __dadd_rn(squared, is_time<D>(axis, curvature) ? -square : square);
    }
    return squared;
}

// The least and the greatest squared distance between two boxes.
template <typename T>
struct Range {
    T near, far;
};

// The second box is this lane's, in a leaf or a node.
template <int D>
__device__ __forceinline__ Range<double> distances_between(const double (&low)[D], const double (&high)[D],
                                                           const double* lows, const double* highs, int curvature) {
    Range<double> range = {0, 0};
#pragma unroll
    for (int axis = 0; axis < D; axis++) {
        const double other_low = lows[axis * WARP], other_high = highs[axis * WARP];
        const double inner = fmax(fmax(other_low - high[axis], low[axis] - other_high), 0.0);
        const double outer = fmax(other_high - low[axis], high[axis] - other_low);
        const double least = __dmul_rn(inner, inner), most = __dmul_rn(outer, outer);
        range.near = __dadd_rn(range.near, is_time<D>(axis, curvature) ? -most : least);
        range.far = __dadd_rn(range.far, is_time<D>(axis, curvature) ? -least : most);
    }
    return range;
}

// Depth first. `enters(node)` says whether to go into this lane's child. Lane k holds the stack's level k.
template <typename Node, typename Leaf>
__device__ __forceinline__ void walk(const Tree& tree, Node enters, Leaf visit_leaf) {
    u32 waiting = __ballot_sync(ALL_LANES, enters(tree.root)), saved_waiting = 0;
    int first = tree.firsts[tree.root], saved_first = 0, depth = 0;
    while (waiting || depth) {
        if (!waiting) {
            depth--;
            waiting = __shfl_sync(ALL_LANES, saved_waiting, depth);
            first = __shfl_sync(ALL_LANES, saved_first, depth);
            continue;
        }
        const int child = __ffs(waiting) - 1;
        waiting &= waiting - 1;
        if (first < 0) {
            visit_leaf(~first + child);
            continue;
        }
        if (lane_of_thread() == depth) saved_waiting = waiting, saved_first = first;
        depth++;
        waiting = __ballot_sync(ALL_LANES, enters(first + child));
        first = tree.firsts[first + child];
    }
}

// Reads this lane's query, and returns its number or −1. A warp takes `per_warp` neighbours in `order`.
template <int D>
__device__ __forceinline__ i64 load_query(const double* queries, const i64* order, i64 count, int per_warp,
                                          double (&x)[D]) {
    const i64 place = global_thread() / WARP * per_warp + lane_of_thread();
    const i64 query = lane_of_thread() < per_warp && place < count ? order ? order[place] : place : -1;
#pragma unroll
    for (int axis = 0; axis < D; axis++) x[axis] = query < 0 ? 0 : queries[query * D + axis];
    return query;
}
