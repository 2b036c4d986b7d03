// Ranklets of 8-bit pixels from cumulative histograms, at a cost that hardly depends on the size.
//
// With P[v] the count of a quadrant's pixels up to level v, and W[v] the window's, the quadrant's sum of
// signs against the window is the sum over v of P[v] (W[v - 1] - W[v + 1]), W being 0 beyond the levels.
// A block moves down a tile, and keeps the counts of each column's two halves in shared memory, a byte
// to a level. Each warp slides a window along its part of the row, with eight levels to a lane.
#include "ranklets.cuh"

constexpr int LEVELS = 8;  // A lane's.

// This lane's counts for one pixel.
__device__ __forceinline__ u64 counts_of(int level, int lane) {
    const int bits = 8 * (level - LEVELS * lane);
    const u32 low = 0x01010101ull << max(min(bits, 32), 0), high = 0x01010101ull << max(min(bits - 32, 32), 0);
    return (u64)high << 32 | low;
}

// counts += plus - minus, whose bytes are below 128.
__device__ __forceinline__ void add_counts(int (&counts)[LEVELS], u64 plus, u64 minus) {
#pragma unroll
    for (int level = 0; level < LEVELS; level++) {
        const int word = level / 4 * 32;
        const int change = (u32(plus >> word) + 0x80808080u - u32(minus >> word)) ^ 0x80808080u;
        counts[level] = __dp4a(change, 1 << level % 4 * 8, counts[level]);
    }
}

// The warp's sums of three values, in lanes 0-7, 8-15 and 16-31.
__device__ __forceinline__ u32 three_sums(u32 first, u32 second, u32 third, int lane) {
    second += __shfl_xor_sync(ALL_LANES, second, 16);
    const u32 outer = (lane & 16 ? third : first) + __shfl_xor_sync(ALL_LANES, lane & 16 ? first : third, 16);
    const bool keeps_second = lane / 8 == 1;
    u32 sum = (keeps_second ? second : outer) + __shfl_xor_sync(ALL_LANES, lane / 8 ? outer : second, 8);
#pragma unroll
    for (int step = 4; step; step /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
    return sum;
}

// Each lane gives its share of the three sums of signs, which may wrap until they are added up.
__device__ __forceinline__ u32 sum_of_signs(const int (&quadrants)[4][LEVELS], int lane) {
    int window[LEVELS + 2];
#pragma unroll
    for (int v = 0; v < LEVELS; v++) window[v + 1] = quadrants[0][v] + quadrants[1][v] + quadrants[2][v] + quadrants[3][v];
    const int before = __shfl_up_sync(ALL_LANES, window[LEVELS], 1), after = __shfl_down_sync(ALL_LANES, window[1], 1);
    window[0] = lane ? before : 0;
    window[LEVELS + 1] = lane < WARP - 1 ? after : 0;
    u32 a = 0, b = 0, c = 0;
#pragma unroll
    for (int v = 0; v < LEVELS; v++) {
        const u32 weight = window[v] - window[v + 2];
        a += quadrants[0][v] * weight, b += quadrants[1][v] * weight, c += quadrants[2][v] * weight;
    }
    return three_sums(a + c, a + b, -b - c, lane);
}

// `sign_bit` is 128 for signed pixels. Shared memory holds 512 bytes for each of the tile's padded columns.
__global__ void __launch_bounds__(512, 1) ranklets_from_histograms(const u8* __restrict__ image, float* __restrict__ out,
                                                                Planes planes, int half, int sign_bit, int tile_height,
                                                                int tile_width) {
    const int size = 2 * half, lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const int strips = (planes.width + tile_width - 1) / tile_width, bands = (planes.height + tile_height - 1) / tile_height;
    const int plane = blockIdx.x / strips / bands;
    const int top = blockIdx.x / strips % bands * tile_height, left = blockIdx.x % strips * tile_width;
    const int height = min(tile_height, planes.height - top), width = min(tile_width, planes.width - left);
    u64* const shared = dynamic_shared<u64>() + lane;
    const auto counts = [&](int x, int part) -> u64& { return shared[(2 * x + part) * WARP]; };

    // A warp looks after at most 32 columns, and a lane reads the pixels of one.
    const int columns = width + size - 1, first_column = columns * warp / warps;
    const int own_columns = columns * (warp + 1) / warps - first_column;
    const int column = planes.column(left + first_column + lane - half);
    const auto level_in_row = [&](int y) { return planes.at(image, plane, planes.row(top + y - half), column) ^ sign_bit; };

    for (int i = 0; i < own_columns; i++) counts(first_column + i, 0) = counts(first_column + i, 1) = 0;
    for (int y = 0; y < half; y++) {
        const int levels = level_in_row(y) | level_in_row(y + half) << 8;
        for (int i = 0; i < own_columns; i++) {
            const int of_column = __shfl_sync(ALL_LANES, levels, i);
            counts(first_column + i, 0) += counts_of(of_column & 255, lane);
            counts(first_column + i, 1) += counts_of(of_column >> 8, lane);
        }
    }

    const int start = width * warp / warps, stop = width * (warp + 1) / warps;
    const int at_once = 127 / half;  // Columns whose counts can be added as bytes.
    for (int y = 0; y < height; y++) {
        const int levels = level_in_row(y) | level_in_row(y + half) << 8 | level_in_row(y + size) << 16;
        __syncthreads();
        int quadrants[4][LEVELS] = {};
        for (int i = 0; i < half && start < stop; i += at_once) {
            u64 bytes[4] = {};
            for (int x = start + i; x < start + min(i + at_once, half); x++)
#pragma unroll
                for (int q = 0; q < 4; q++) bytes[q] += counts(x + q % 2 * half, q / 2);
#pragma unroll
            for (int q = 0; q < 4; q++) add_counts(quadrants[q], bytes[q], 0);
        }
        float* const row = out + lane / 8 % 3 * planes.size() + planes.index(plane, top + y, left);
        for (int x = start; x < stop; x++) {
            const int signs = sum_of_signs(quadrants, lane);
            if (lane % 8 == 0 && lane < 24) row[x] = as_ranklet(signs, half);
            if (x + 1 == stop) break;
#pragma unroll
            for (int part = 0; part < 2; part++) {
                const u64 middle = counts(x + half, part);
                add_counts(quadrants[2 * part], middle, counts(x, part));
                add_counts(quadrants[2 * part + 1], counts(x + size, part), middle);
            }
        }
        __syncthreads();
        for (int i = 0; i < own_columns; i++) {
            const int of_column = __shfl_sync(ALL_LANES, levels, i);
            const u64 middle = counts_of(of_column >> 8 & 255, lane);
            counts(first_column + i, 0) += middle - counts_of(of_column & 255, lane);
            counts(first_column + i, 1) += counts_of(of_column >> 16, lane) - middle;
        }
    }
}
