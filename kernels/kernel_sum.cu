// The logarithm of a sum of radial kernels. A warp takes a query, and its lanes stride over the points,
// which come axis by axis. Each lane holds its sum as total * exp(-least), so that far tails do not vanish.
#include "float_pair.cuh"
#include "profiles.cuh"

__device__ __forceinline__ double scaled_distance(const double* query, const double* points, const double* inv_sq_factor,
                                                  i64 point, i64 count, int dimensions) {
    double squared = 0;
    for (int axis = 0; axis < dimensions; axis++) {
        const double offset = points[axis * count + point] - query[axis];
        squared += offset * offset;
    }
    return squared * inv_sq_factor[point];
}

__global__ void log_kernel_sum(const double* __restrict__ queries, const double* __restrict__ points,
                               const double* __restrict__ weights, const double* __restrict__ inv_sq_factor, i64 rows,
                               i64 count, int dimensions, int profile, double* __restrict__ out, int first_block) {
    const i64 row = global_thread(first_block) / WARP;
    if (row >= rows) return;
    double total = 0, least = profile > EXPONENTIAL ? 0 : 1e300;
    for (i64 point = lane_of_thread(); point < count; point += WARP) {
        const double weight = weights[point];
        if (weight == 0) continue;
        const double* query = queries + row * dimensions;
        const double squared = scaled_distance(query, points, inv_sq_factor, point, count, dimensions);
        if (profile > EXPONENTIAL) {
            total += weight * compact_profile(squared, profile);
            continue;
        }
        const double exponent = decay_exponent(squared, profile);
        const double ratio = exp(-fabs(exponent - least));
        total = exponent < least ? total * ratio + weight : total + weight * ratio;
        least = fmin(least, exponent);
    }
    const double common = warp_min(least);
    total = warp_sum(total * exp(common - least));
    if (lane_of_thread() == 0) out[row] = log(total) - common;
}

// Rows of pairs: one for each axis, and then one of (log weight, inv_sq_factor).
__global__ void split_points(const double* __restrict__ points, const double* __restrict__ weights,
                             const double* __restrict__ inv_sq_factor, i64 count, int dimensions,
                             float* __restrict__ out) {
    const i64 point = global_thread();
    if (point >= count) return;
    FloatPair* const pairs = reinterpret_cast<FloatPair*>(out) + point;
    for (int axis = 0; axis < dimensions; axis++) pairs[axis * count] = split_double(points[axis * count + point]);
    pairs[dimensions * count] = {float(log(weights[point])), float(inv_sq_factor[point])};
}

// `log_kernel_sum` to the precision of float32. Distances near a compact kernel's edge are taken in float64.
template <int D>
__global__ void log_kernel_sum_single(const double* __restrict__ queries, const double* __restrict__ points,
                                      const float* __restrict__ split, const double* __restrict__ inv_sq_factor, i64 rows,
                                      i64 count, int profile, double* __restrict__ out, int first_block) {
    constexpr float EDGE = 0x1p-14f;
    const i64 row = global_thread(first_block) / WARP;
    if (row >= rows) return;
    const FloatPair* const pairs = reinterpret_cast<const FloatPair*>(split);
    FloatPair query[D], total = {};
#pragma unroll
    for (int axis = 0; axis < D; axis++) query[axis] = split_double(queries[row * D + axis]);
    float least = 3e38f;
    for (i64 point = lane_of_thread(); point < count; point += WARP) {
        const FloatPair factors = pairs[D * count + point];
        float squared = 0;
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            const FloatPair own = pairs[axis * count + point];
            const float offset = (own.high - query[axis].high) + (own.low - query[axis].low);
            squared += offset * offset;
        }
        squared *= factors.low;
        float height = 1, exponent = -factors.high;
        if (profile <= EXPONENTIAL) exponent += decay_exponent(squared, profile);
        else if (fabsf(squared - 1) > EDGE) height = compact_profile(squared, profile);
        else height = compact_profile(scaled_distance(queries + row * D, points, inv_sq_factor, point, count, D), profile);
        if (!(height > 0)) continue;
        if (exponent < least) {
            const float ratio = __expf(exponent - least);
            total = {total.high * ratio, total.low * ratio}, least = exponent;
        }
        total.add(height * __expf(least - exponent));
    }
    const float common = warp_min(least), sum = warp_sum((total.high + total.low) * __expf(common - least));
    if (lane_of_thread() == 0) out[row] = double(logf(sum)) - common;
}
