// Mean shift to convergence in low dimensions: a seed a lane, and neighbouring seeds in a warp.
// See window.cuh for how they share the work of a step.
#include "window.cuh"

// Steps to the mean, and returns the step's squared length.
template <int D, int CARRIED>
__device__ __forceinline__ double step_to_mean(double (&x)[D], const double (&sums)[CARRIED + 1], int fixed,
                                               int curvature) {
    double divisor = sums[CARRIED], length = 0;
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
        if (axis < fixed || !(divisor > 0)) continue;
        const double mean = sums[axis] / divisor, gap = mean - x[axis];
        length += is_time<D>(axis, curvature) ? -gap * gap : gap * gap;
        x[axis] = mean;
    }
    return length;
}

template <int D, int CARRIED>
__global__ void __launch_bounds__(128, 1)
    climb(const double* seeds, const i64* order, i64 count, int per_warp, TREE_PARAMETERS, int shape,
          double limit, double inverse_square, double group_limit, double least_step, int max_steps,
          int fixed, double* positions, double* last_sums, i64* steps, bool* settled) {
    const Tree tree = TREE;
    const Window window = {shape, limit, inverse_square, group_limit};
    double x[D], sums[CARRIED + 1] = {};
    const i64 seed = load_query(seeds, order, count, per_warp, x);
    bool moving = seed >= 0;
    int taken = 0;
    for (int step = 0; step < max_steps && __any_sync(ALL_LANES, moving); step++) {
        sum_windows<D, CARRIED>(tree, window, x, moving, sums);
        if (!moving) continue;
        taken++;
        moving = !(step_to_mean<D, CARRIED>(x, sums, fixed, curvature) <= least_step);
    }
    if (seed < 0) return;
#pragma unroll
    for (int axis = 0; axis < D; axis++) positions[seed * D + axis] = x[axis];
#pragma unroll
    for (int column = 0; column <= CARRIED; column++) last_sums[seed * (CARRIED + 1) + column] = sums[column];
    steps[seed] = taken;
    settled[seed] = !moving;
}
