// asinh along some of up to three axes, and then a shear. A thread takes a point.
#include "common.cuh"

// An axis whose `inverse` of the scale is 0 is left as it is. The center is the sum of two numbers, so that
// float32 keeps the digits of a small offset from it.
template <typename T, typename Params>
__global__ void transform_points(const T* __restrict__ points, i64 count, int dimensions,
                                 const __grid_constant__ Params params, T* __restrict__ out) {
    const i64 row = global_thread();
    if (row >= count) return;
    T u[3] = {};
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        if (axis >= dimensions) break;
        const T x = points[row * dimensions + axis];
        const T z = ((x - params.center_high[axis]) - params.center_low[axis]) * params.inverse[axis];
        u[axis] = params.inverse[axis] == 0 ? x : params.scale[axis] * asinh(z);
    }
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        if (axis >= dimensions) break;
        T shift = 0;
#pragma unroll
        for (int other = 0; other < 3; other++)
            shift += params.slopes[3 * axis + other] * (u[other] - params.origin[other]);
        out[row * dimensions + axis] = u[axis] + shift;
    }
}
