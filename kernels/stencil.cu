// A few symmetric taps down and then across (outer, height, width, inner), in one launch.
//
// A block takes a tile with its halo into shared memory. Thread (x, y) keeps to channel x of the tile's
// column y, and takes every blockDim.z-th row.
#include "rounding.cuh"

template <typename T, int LONGEST>
struct Job {
    i64 height, width, inner;
    int slices, strips, bands, rows, above, beside, mode;
    T scale, taps[2][LONGEST + 1];
};

// Unrolled, so that each tap is an operand in constant memory.
template <typename T, int TAPS>
__device__ __forceinline__ T weighted(const T* centre, int stride, const T (&taps)[TAPS], int reach) {
    T total = product(*centre, taps[0]);
#pragma unroll
    for (int step = 1; step < TAPS; step++) {
        if (step > reach) break;
        total += product(centre[-step * stride] + centre[step * stride], taps[step]);
    }
    return total;
}

template <typename In, typename Out, typename T, int LONGEST>
__global__ void apply_stencil(const In* __restrict__ planes, Out* __restrict__ out, const Job<T, LONGEST> job) {
    const int pitch = blockDim.x * blockDim.y, columns = blockDim.y - 2 * job.beside;
    const i64 channel = (i64)(blockIdx.x % job.slices) * blockDim.x + threadIdx.x;
    const u32 strip = blockIdx.x / job.slices, band = strip / job.strips;
    const i64 x = (i64)(strip % job.strips) * columns + threadIdx.y - job.beside;
    const i64 top = (i64)(band % job.bands) * job.rows, first_row = band / job.bands * job.height;
    const int rows = min((i64)job.rows, job.height - top);
    T* const values = dynamic_shared<T>() + threadIdx.y * blockDim.x + threadIdx.x;
    T* const sums = values + (job.rows + 2 * job.above) * pitch;

    const i64 column = channel < job.inner ? source_index(x, job.width, job.mode) : -1;
    const i64 base = (first_row * job.width + column) * job.inner + channel, stride = job.width * job.inner;
    const i64 origin = top - job.above;
    if (column >= 0 && origin >= 0 && top + rows + job.above <= job.height) {
        // With no border to look up, several loads are in flight at once.
#pragma unroll 8
        for (int y = threadIdx.z; y < rows + 2 * job.above; y += blockDim.z)
            values[y * pitch] = T(planes[base + (origin + y) * stride]) * job.scale;
    } else {
        for (int y = threadIdx.z; y < rows + 2 * job.above; y += blockDim.z) {
            const i64 row = source_index(origin + y, job.height, job.mode);
            values[y * pitch] = row < 0 || column < 0 ? T(0) : T(planes[base + row * stride]) * job.scale;
        }
    }
    __syncthreads();
    for (int y = threadIdx.z; y < rows; y += blockDim.z)
        sums[y * pitch] = weighted(values + (y + job.above) * pitch, pitch, job.taps[0], job.above);
    __syncthreads();

    if (threadIdx.y < job.beside || threadIdx.y >= job.beside + columns || x >= job.width || column < 0) return;
    const T unscale = 1 / job.scale;
    for (int y = threadIdx.z; y < rows; y += blockDim.z)
        out[base + (top + y) * stride] =
            rounded<Out>(weighted(sums + y * pitch, blockDim.x, job.taps[1], job.beside) * unscale);
}
