// Mean shift of whole-pixel windows on a map of weights. A block takes a window, and its warps the rows.
#include "common.cuh"

constexpr int WARPS = 256 / WARP;

struct Window {
    i64 x, y, width, height;
};

// Gives every thread the first COUNT of the weighted sums of 1, x, y, xx, xy and yy.
template <int COUNT, typename T>
__device__ void add_up(const T* weights, i64 columns, const Window& window, double (&sums)[COUNT]) {
    __shared__ double partial[WARPS][COUNT];
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    for (double& sum : sums) sum = 0;
    for (i64 row = warp; row < window.height; row += WARPS)
        for (i64 column = lane; column < window.width; column += WARP) {
            const double weight = weights[(window.y + row) * columns + window.x + column];
            const double x = column, y = row, powers[] = {1, x, y, x * x, x * y, y * y};
            if (weight > 0 && weight < infinity())
                for (int k = 0; k < COUNT; k++) sums[k] += weight * powers[k];
        }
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
__global__ void climb_windows(
    const T* weights, i64 rows, i64 columns, const Window* windows, int most_steps, i64 least_square,
    Window* moved
) {
    Window window = windows[blockIdx.x];
    for (int step = 0; step < most_steps; step++) {
        double sums[3];
        add_up(weights, columns, window, sums);
        if (sums[0] == 0) break;
        const auto stride = [&](double sum, i64 place, i64 side, i64 length) {
            const double wanted = rint(sum / sums[0] - side / 2.);
            return (i64)fmin(fmax(wanted, (double)-place), (double)(length - side - place));
        };
        const i64 dx = stride(sums[1], window.x, window.width, columns);
        const i64 dy = stride(sums[2], window.y, window.height, rows);
        window.x += dx, window.y += dy;
        if (dx * dx + dy * dy < least_square) break;
    }
    if (threadIdx.x == 0) moved[blockIdx.x] = window;
}

template <typename T>
__global__ void moments(const T* weights, i64 columns, const Window* windows, double* out) {
    double sums[6];
    add_up(weights, columns, windows[blockIdx.x], sums);
    if (threadIdx.x == 0)
        for (int k = 0; k < 6; k++) out[6 * (i64)blockIdx.x + k] = sums[k];
}
