// Weighted sums over the windows of a warp's queries, one a lane.
//
// Queries that lie close together walk the tree once, as a box. Whatever is inside every one of their flat
// windows is summed once for all. Only points near the windows' edge are tried against each query, and
// those grow fewer as mean shift draws the queries together.
#include "profiles.cuh"
#include "tree.cuh"

// `sq_radius` may differ between lanes.
struct Window : WindowParams {
    // At a squared distance in bandwidths.
    template <typename T>
    __device__ T weight(T scaled) const {
        if (profile == UNIFORM) return 1;
        if (profile == GAUSSIAN) return __expf(-decay_exponent(float(scaled), GAUSSIAN));
        return polynomial_profile<BIWEIGHT>(scaled, profile);
    }
};

template <int SUMMANDS>
__device__ __forceinline__ void add_point(double (&sums)[SUMMANDS + 1], const double* point, double weight) {
#pragma unroll
    for (int column = 0; column < SUMMANDS; column++) sums[column] += weight * point[column * WARP];
    sums[SUMMANDS] += weight;
}

// Adds to the sums of the lanes that are members. The whole warp must call it.
template <int D, int SUMMANDS>
__device__ __forceinline__ void sum_group(const Tree& tree, const Window& window, const double (&x)[D],
                                          bool member, double (&sums)[SUMMANDS + 1]) {
    const int lane = lane_of_thread(), weight_row = tree.weight_row();
    double low[D], high[D], shared[SUMMANDS + 1] = {};
    bool one_place = true;
#pragma unroll
    for (int axis = 0; axis < D; axis++) {
        low[axis] = warp_min(member ? x[axis] : (double)infinity());
        high[axis] = warp_max(member ? x[axis] : -(double)infinity());
        one_place &= low[axis] == high[axis];
    }
    const double narrowest = warp_min(member ? window.sq_radius : (double)infinity());
    const double widest = warp_max(member ? window.sq_radius : 0.0);

    const auto enters = [&](i64 node) {
        const double* lows = tree.lows + node * (D + 1) * WARP + lane;
        const double* highs = tree.highs + node * (D + 1) * WARP + lane;
        const Range<double> range = distances_between(low, high, lows, highs, tree.curvature);
        if (!(range.near * lows[D * WARP] <= widest)) return false;
        if (window.profile != UNIFORM || !(range.far * highs[D * WARP] <= narrowest)) return true;
        const double* whole = tree.sums + node * (weight_row + 1) * WARP + lane;
#pragma unroll
        for (int column = 0; column < SUMMANDS; column++) shared[column] += whole[column * WARP];
        shared[SUMMANDS] += whole[weight_row * WARP];
        return false;
    };
    const auto visit_leaf = [&](i64 number) {
        const double *leaf = tree.leaf(number), *mine = leaf + lane;
        const Range<double> range = distances_between(low, high, mine, mine, tree.curvature);
        const double weight = mine[weight_row * WARP], inv_sq_factor = mine[(weight_row + 1) * WARP];
        const bool for_all = (window.profile == UNIFORM || one_place) && range.far * inv_sq_factor <= narrowest;
        if (for_all)
            add_point<SUMMANDS>(shared, mine, weight * window.weight(range.far * inv_sq_factor * window.inv_sq_bandwidth));
        u32 borderline = __ballot_sync(ALL_LANES, !for_all && weight > 0 && range.near * inv_sq_factor <= widest);
        for (; borderline; borderline &= borderline - 1) {
            const double* point = leaf + __ffs(borderline) - 1;
            const double squared = squared_distance(x, point, tree.curvature) * point[(weight_row + 1) * WARP];
            if (member && squared <= window.sq_radius)
                add_point<SUMMANDS>(sums, point,
                                    point[weight_row * WARP] * window.weight(squared * window.inv_sq_bandwidth));
        }
    };
    walk(tree, enters, visit_leaf);
#pragma unroll
    for (int column = 0; column <= SUMMANDS; column++) {
        const double total = warp_sum(shared[column]);
        if (member) sums[column] += total;
    }
}
