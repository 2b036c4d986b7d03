// Mean shift to convergence in low dimensions: a seed a lane, and neighbouring seeds in a warp.
// See window.cuh for how they share the work of a step.
#include "single_window.cuh"

enum Method { IN_FLOAT64, FLAT_IN_FLOAT32, SMOOTH_IN_FLOAT32 };

// Calls `sum(leader, member)` for each group of active lanes within `sq_group_radius` of a leader.
template <int D, typename Sum>
__device__ __forceinline__ void for_each_group(const double (&x)[D], bool active, double sq_group_radius, Sum sum) {
    while (const u32 waiting = __ballot_sync(ALL_LANES, active)) {
        const int leader = __ffs(waiting) - 1;
        double apart = 0;
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            const double gap = x[axis] - __shfl_sync(ALL_LANES, x[axis], leader);
            apart += gap * gap;
        }
        const bool member = active && (apart <= sq_group_radius || lane_of_thread() == leader);
        sum(leader, member);
        active &= !member;
    }
}

// Steps to the mean, and returns the step's squared length.
template <int D, int SUMMANDS>
__device__ __forceinline__ double step_to_mean(double (&x)[D], const double (&sums)[SUMMANDS + 1], int fixed_axes,
                                               int curvature) {
    double divisor = sums[SUMMANDS], length = 0;
    if (divisor > 0 && curvature) {
        double squared = 0;
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            const double mean = sums[axis] / divisor;
            squared += is_time<D>(axis, curvature) ? -mean * mean : mean * mean;
        }
        divisor *= sqrt(fmax(curvature * squared, 0.0));
    }
#pragma unroll
    for (int axis = 0; axis < D; axis++) {
        if (axis < fixed_axes || !(divisor > 0)) continue;
        const double mean = sums[axis] / divisor, gap = mean - x[axis];
        length += is_time<D>(axis, curvature) ? -gap * gap : gap * gap;
        x[axis] = mean;
    }
    return length;
}

template <int D, int SUMMANDS, Method METHOD>
__global__ void __launch_bounds__(BLOCK, 1)
    shift_to_convergence(const double* seeds, const i64* order, i64 count, int per_warp, TREE_PARAMETERS,
                         SINGLE_TREE_PARAMETERS, Window window, StepParams params, double* positions,
                         double* last_sums, i64* steps, bool* converged) {
    const Tree tree = TREE;
    double x[D], sums[SUMMANDS + 1] = {};
    const i64 seed = load_query(seeds, order, count, per_warp, x);
    bool moving = seed >= 0;
    int taken = 0;
    for (int step = 0; step < params.max_steps && __any_sync(ALL_LANES, moving); step++) {
#pragma unroll
        for (int column = 0; column <= SUMMANDS; column++)
            if (moving) sums[column] = 0;
        for_each_group(x, moving, params.sq_group_radius, [&](int leader, bool member) {
            if constexpr (METHOD == IN_FLOAT64) {
                sum_group<D, SUMMANDS>(tree, window, x, member, sums);
            } else {
                QueryGroup<D> group(x, leader);
                group.enclose(member);
                if constexpr (METHOD == FLAT_IN_FLOAT32) sum_flat_windows<D>(tree, SINGLE_TREE, window, x, group, member, sums);
                else sum_smooth_windows<D, SUMMANDS>(tree, SINGLE_TREE, window, x, group, member, sums);
            }
        });
        if (!moving) continue;
        taken++;
        moving = !(step_to_mean<D, SUMMANDS>(x, sums, params.fixed_axes, tree.curvature) <= params.sq_tolerance);
    }
    if (seed < 0) return;
#pragma unroll
    for (int axis = 0; axis < D; axis++) positions[seed * D + axis] = x[axis];
#pragma unroll
    for (int column = 0; column <= SUMMANDS; column++) last_sums[seed * (SUMMANDS + 1) + column] = sums[column];
    steps[seed] = taken;
    converged[seed] = !moving;
}
