// Weighted sums over the windows of a warp's queries, one a lane.
//
// Queries that lie close together walk the tree once, as a box. Whatever is inside every one of their flat
// windows is summed once for all. Only points near the windows' edge are tried against each query, and
// those grow fewer as mean shift draws the queries together.
#include "tree.cuh"

// In the order of SHAPES in ops/shift/rule.py.
enum Shape { FLAT, LINEAR, QUADRATIC, GAUSSIAN };

struct Window {
    int shape;
    double limit;           // This lane's squared radius.
    double inverse_square;  // Of the bandwidth.
    double group_limit;     // The squared distance within which queries walk together.

    __device__ double weight(double squared) const {
        if (shape == FLAT) return 1;
        const double scaled = squared * inverse_square, slope = fmax(1 - scaled, 0.0);
        if (shape == GAUSSIAN) return __expf(-0.5f * (float)scaled);
        return shape == LINEAR ? slope : slope * slope;
    }
};

template <int CARRIED>
__device__ __forceinline__ void add_point(double (&sums)[CARRIED + 1], const double* point, double weight) {
#pragma unroll
    for (int column = 0; column < CARRIED; column++) sums[column] += weight * point[column * WARP];
    sums[CARRIED] += weight;
}

// Adds to the sums of the lanes that are members. The whole warp must call it.
template <int D, int CARRIED>
__device__ __forceinline__ void sum_group(const Tree& tree, const Window& window, const double (&x)[D],
                                          bool member, double (&sums)[CARRIED + 1]) {
    const int lane = lane_of_thread(), weight_row = tree.weight_row();
    double low[D], high[D], shared[CARRIED + 1] = {};
    bool one_place = true;
#pragma unroll
    for (int axis = 0; axis < D; axis++) {
        low[axis] = warp_min(member ? x[axis] : (double)infinity());
        high[axis] = warp_max(member ? x[axis] : -(double)infinity());
        one_place &= low[axis] == high[axis];
    }
    const double narrowest = warp_min(member ? window.limit : (double)infinity());
    const double widest = warp_max(member ? window.limit : 0.0);

    const auto enters = [&](i64 node) {
        const double* lows = tree.lows + node * (D + 1) * WARP + lane;
        const double* highs = tree.highs + node * (D + 1) * WARP + lane;
        const Range range = distances_between(low, high, lows, highs, tree.curvature);
        if (!(range.near * lows[D * WARP] <= widest)) return false;
        if (window.shape != FLAT || !(range.far * highs[D * WARP] <= narrowest)) return true;
        const double* whole = tree.sums + node * (weight_row + 1) * WARP + lane;
#pragma unroll
        for (int column = 0; column < CARRIED; column++) shared[column] += whole[column * WARP];
        shared[CARRIED] += whole[weight_row * WARP];
        return false;
    };
    const auto visit_leaf = [&](i64 number) {
        const double *leaf = tree.leaf(number), *mine = leaf + lane;
        const Range range = distances_between(low, high, mine, mine, tree.curvature);
        const double weight = mine[weight_row * WARP], sharpness = mine[(weight_row + 1) * WARP];
        const bool for_all = (window.shape == FLAT || one_place) && range.far * sharpness <= narrowest;
        if (for_all) add_point<CARRIED>(shared, mine, weight * window.weight(range.far * sharpness));
        u32 doubtful = __ballot_sync(ALL_LANES, !for_all && weight > 0 && range.near * sharpness <= widest);
        for (; doubtful; doubtful &= doubtful - 1) {
            const double* point = leaf + __ffs(doubtful) - 1;
            const double squared = squared_distance(x, point, tree.curvature) * point[(weight_row + 1) * WARP];
            if (member && squared <= window.limit)
                add_point<CARRIED>(sums, point, point[weight_row * WARP] * window.weight(squared));
        }
    };
    walk(tree, enters, visit_leaf);
#pragma unroll
    for (int column = 0; column <= CARRIED; column++) {
        const double total = warp_sum(shared[column]);
        if (member) sums[column] += total;
    }
}

// Replaces the sums of the active lanes. The whole warp must call it.
template <int D, int CARRIED>
__device__ __forceinline__ void sum_windows(const Tree& tree, const Window& window, const double (&x)[D],
                                            bool active, double (&sums)[CARRIED + 1]) {
#pragma unroll
    for (int column = 0; column <= CARRIED; column++)
        if (active) sums[column] = 0;
    while (const u32 waiting = __ballot_sync(ALL_LANES, active)) {
        const int leader = __ffs(waiting) - 1;
        double apart = 0;
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            const double gap = x[axis] - __shfl_sync(ALL_LANES, x[axis], leader);
            apart += gap * gap;
        }
        const bool member = active && (apart <= window.group_limit || lane_of_thread() == leader);
        sum_group<D, CARRIED>(tree, window, x, member, sums);
        active &= !member;
    }
}

// Reads this lane's query, and returns its number or −1. A warp takes `per_warp` neighbours in `order`.
template <int D>
__device__ __forceinline__ i64 load_query(const double* queries, const i64* order, i64 count, int per_warp,
                                          double (&x)[D]) {
    const i64 place = global_thread() / WARP * per_warp + lane_of_thread();
    const i64 query = lane_of_thread() < per_warp && place < count ? order[place] : -1;
#pragma unroll
    for (int axis = 0; axis < D; axis++) x[axis] = query < 0 ? 0 : queries[query * D + axis];
    return query;
}
