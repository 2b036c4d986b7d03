// Mean shift of whole-pixel windows on a map of weights. A block takes a window, and its warps the rows.
#include "float_pair.cuh"

constexpr int WARPS = THREADS / WARP;

struct Window {
    i64 x, y, width, height;
};

__device__ __forceinline__ void add_product(double& sum, double weight, int a, int b) { sum += weight * a * b; }
__device__ __forceinline__ void add_product(u64& sum, u32 weight, u32 a, u32 b) { sum += u64(weight * a) * b; }
__device__ __forceinline__ void add_product(FloatPair& sum, float weight, int a, int b) { sum.add_product(weight, a * b); }

// This thread's share of the first COUNT of the weighted sums of 1, x, y, xx, xy and yy.
template <typename Sum, int COUNT, typename T>
__device__ __forceinline__ void sum_thread_moments(const T* weights, i64 columns, const Window& window, double (&sums)[COUNT]) {
    Sum own[COUNT] = {};
    for (int y = threadIdx.x / WARP; y < window.height; y += WARPS)
        for (int x = lane_of_thread(); x < window.width; x += WARP) {
            const T weight = weights[(window.y + y) * columns + window.x + x];
            const int firsts[] = {1, x, y, x, x, y}, seconds[] = {1, 1, 1, x, y, y};
            if (!(weight > 0 && weight < infinity())) continue;
#pragma unroll
            for (int k = 0; k < COUNT; k++) add_product(own[k], weight, firsts[k], seconds[k]);
        }
    for (int k = 0; k < COUNT; k++) sums[k] = double(own[k]);
}

// Gives every thread the whole sums. Float64 takes the shares only where narrower types would overflow.
template <int COUNT, typename T>
__device__ void sum_block_moments(const T* weights, i64 columns, const Window& window, double (&sums)[COUNT]) {
    constexpr int MAX_NARROW_SIDE = 4096;  // A product of two coordinates is exact in float32.
    __shared__ double partial[WARPS][COUNT];
    const int warp = threadIdx.x / WARP, lane = lane_of_thread();
    bool done = sizeof(T) <= 4 && max(window.width, window.height) <= MAX_NARROW_SIDE;
    if constexpr (sizeof(T) <= 2) {
        if (done) sum_thread_moments<u64>(weights, columns, window, sums);
    } else if (done) {
        sum_thread_moments<FloatPair>(weights, columns, window, sums);
        for (const double sum : sums) done &= isfinite(sum);
    }
    if (!done) sum_thread_moments<double>(weights, columns, window, sums);
    for (int k = 0; k < COUNT; k++) {
        const double sum = warp_sum(sums[k]);
        if (lane == 0) partial[warp][k] = sum;
    }
    __syncthreads();
    for (int k = 0; k < COUNT; k++) {
        sums[k] = 0;
        for (int other = 0; other < WARPS; other++) sums[k] += partial[other][k];
    }
    __syncthreads();
}

template <typename T>
__global__ void shift_windows(
    const T* weights, i64 rows, i64 columns, const Window* windows, int max_iter, i64 min_sq_step,
    Window* moved
) {
    Window window = windows[blockIdx.x];
    for (int step = 0; step < max_iter; step++) {
        double sums[3];
        sum_block_moments(weights, columns, window, sums);
        if (sums[0] == 0) break;
        const auto stride = [&](double sum, i64 place, i64 side, i64 length) {
            const double wanted = rint(sum / sums[0] - side / 2.);
            return (i64)fmin(fmax(wanted, (double)-place), (double)(length - side - place));
        };
        const i64 dx = stride(sums[1], window.x, window.width, columns);
        const i64 dy = stride(sums[2], window.y, window.height, rows);
        window.x += dx, window.y += dy;
        if (dx * dx + dy * dy < min_sq_step) break;
    }
    if (threadIdx.x == 0) moved[blockIdx.x] = window;
}

template <typename T>
__global__ void sum_moments(const T* weights, i64 columns, const Window* windows, double* out) {
    double sums[6];
    sum_block_moments(weights, columns, windows[blockIdx.x], sums);
    if (threadIdx.x == 0)
        for (int k = 0; k < 6; k++) out[6 * (i64)blockIdx.x + k] = sums[k];
}
