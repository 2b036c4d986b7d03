// A few symmetric taps down and then across (outer, height, width, inner), in one launch.
//
// A block takes ROWS rows of a strip with its halo. Thread (x, y) filters channel x of column y downward in
// registers, and then across through shared memory.
#include "borders.cuh"
#include "rounding.cuh"

template <int REACH, int STRIDE, typename T>
__device__ __forceinline__ T apply_taps(const T* center, const T* taps) {
    T total = product(*center, taps[0]);
#pragma unroll
    for (int step = 1; step <= REACH; step++) total += product(center[-step * STRIDE] + center[step * STRIDE], taps[step]);
    return total;
}

template <typename In, typename Out, int ABOVE, int BESIDE, int CHANNELS, int ROWS>
__global__ void __launch_bounds__(THREADS)
    apply_stencil(const In* __restrict__ planes, Out* __restrict__ out, const __grid_constant__ StencilParams params) {
    using T = decltype(params.scale_in);
    constexpr int TALL = ROWS + 2 * ABOVE;
    __shared__ int source_rows[TALL];
    __shared__ T filtered[ROWS][THREADS];
    const int thread = threadIdx.y * CHANNELS + threadIdx.x, columns = blockDim.y - 2 * BESIDE;
    const u32 strip = blockIdx.x / params.slices, band = strip / params.strips, image = band / params.bands;
    const int channel = (blockIdx.x - strip * params.slices) * CHANNELS + threadIdx.x;
    const int x = (strip - band * params.strips) * columns + threadIdx.y - BESIDE;
    const int top = (band - image * params.bands) * ROWS, stride = params.width * params.inner;
#pragma unroll 1
    for (int y = thread; y < TALL; y += blockDim.y * CHANNELS)
        source_rows[y] = source_index(top + y - ABOVE, params.height, params.mode);
    const int column = channel < params.inner ? source_index(x, params.width, params.mode) : -1;
    const i64 base = i64(image) * params.height * stride + column * params.inner + channel;
    __syncthreads();

    T values[TALL];
    const In* const source = planes + base;
    const u32 height = column < 0 ? 0 : params.height;
#pragma unroll
    for (int y = 0; y < TALL; y++)
        values[y] = u32(source_rows[y]) < height ? T(*strided(source, source_rows[y], stride * sizeof(In))) : T(0);
#pragma unroll
    for (int y = 0; y < TALL; y++) values[y] = product(values[y], params.scale_in);
#pragma unroll
    for (int y = 0; y < ROWS; y++) filtered[y][thread] = apply_taps<ABOVE, 1>(values + y + ABOVE, params.down);
    __syncthreads();

    if (threadIdx.y < BESIDE || threadIdx.y >= BESIDE + columns || x >= params.width || column < 0) return;
    Out* const target = out + base + i64(top) * stride;
    const auto store = [&](int y) {
        const T total = apply_taps<BESIDE, CHANNELS>(&filtered[y][thread], params.across);
        *strided(target, y * sizeof(Out), stride) = rounded<Out>(total * params.scale_out);
    };
    if (top + ROWS <= params.height) {
#pragma unroll
        for (int y = 0; y < ROWS; y++) store(y);
    } else {
#pragma unroll 1
        for (int y = 0; y < params.height - top; y++) store(y);
    }
}
