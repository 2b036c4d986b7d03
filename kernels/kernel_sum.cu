// The logarithm of a sum of radial kernels. A warp takes a query, and its lanes stride over the points,
// which come axis by axis. Each lane holds its sum as total * exp(-least), so that far tails do not vanish.
#include "common.cuh"

enum Profile { GAUSSIAN, EXPONENTIAL, TRIANGULAR, COSINE, UNIFORM };  // Then the powers of 1 - r^2.

__device__ __forceinline__ double compact_profile(double squared, int profile) {
    if (squared > 1) return 0;
    if (profile == TRIANGULAR) return 1 - sqrt(squared);
    if (profile == COSINE) return sinpi(0.5 * (1 - sqrt(squared)));
    double height = 1;
    for (int power = UNIFORM; power < profile; power++) height *= 1 - squared;
    return height;
}

__global__ void log_kernel_sum(const double* __restrict__ queries, const double* __restrict__ points,
                               const double* __restrict__ weights, const double* __restrict__ sharpness, i64 rows,
                               i64 count, int dimensions, int profile, double* __restrict__ out) {
    const i64 row = global_thread() / WARP;
    if (row >= rows) return;
    const int lane = threadIdx.x % WARP;
    double total = 0, least = profile > EXPONENTIAL ? 0 : 1e300;
    for (i64 point = lane; point < count; point += WARP) {
        const double weight = weights[point];
        if (weight == 0) continue;
        double squared = 0;
        for (int axis = 0; axis < dimensions; axis++) {
            const double offset = points[axis * count + point] - queries[row * dimensions + axis];
            squared += offset * offset;
        }
        squared *= sharpness[point];
        if (profile > EXPONENTIAL) {
            total += weight * compact_profile(squared, profile);
            continue;
        }
        const double exponent = profile == GAUSSIAN ? 0.5 * squared : sqrt(squared);
        const double ratio = exp(-fabs(exponent - least));
        total = exponent < least ? total * ratio + weight : total + weight * ratio;
        least = fmin(least, exponent);
    }
    double common = least;
    for (int step = WARP / 2; step; step /= 2) common = fmin(common, __shfl_xor_sync(ALL_LANES, common, step));
    total = warp_sum(total * exp(common - least));
    if (lane == 0) out[row] = log(total) - common;
}
