// Ranklets of 8-bit pixels from cumulative histograms, at a cost that hardly depends on the size.
//
// With P[v] the count of a quadrant's pixels up to level v, and W[v] the window's, the quadrant's sum of
// signs against the window is the sum over v of P[v] (W[v - 1] - W[v + 1]), W being 0 beyond the levels.
// A block moves down a tile, and keeps the counts of each column's two halves in shared memory, a byte
// to a level. Each warp slides a window along at most 32 pixels of the row, with eight levels to a lane.
#include "ranklets.cuh"

constexpr int LEVELS = 8, WORDS = LEVELS / 4;  // For each lane.

// A lane's counts for the upper and the lower half of a column.
struct alignas(16) Column {
    u32 halves[2][WORDS];
};

// One word of this lane's counts for one pixel: a 1 in each byte from the pixel's level up.
__device__ __forceinline__ u32 cumulative_counts(int level, int word) {
    return __funnelshift_lc(0, 0x01010101u, max(8 * (level - LEVELS * lane_of_thread() - 4 * word), 0));
}

// Sets the counts of an upper and a lower quadrant from `count` columns.
__device__ __forceinline__ void sum_columns(int (&upper)[LEVELS], int (&lower)[LEVELS], const Column* columns, int count) {
    // Bytes 1 and 3 are added apart, in 16 bits each. Bytes 0 and 2 are what remains of the words' sum.
    u32 all[2][WORDS] = {}, odd[2][WORDS] = {};
#pragma unroll 4
    for (int x = 0; x < count; x++) {
        const Column column = columns[x * WARP];
#pragma unroll
        for (int k = 0; k < 2 * WORDS; k++) {
            const u32 word = column.halves[k / WORDS][k % WORDS];
            all[k / WORDS][k % WORDS] += word, odd[k / WORDS][k % WORDS] += __byte_perm(word, 0, 0x4341);
        }
    }
#pragma unroll
    for (int k = 0; k < 2 * WORDS; k++) {
        int* const counts = (k / WORDS ? lower : upper) + k % WORDS * 4;
        const u32 odds = odd[k / WORDS][k % WORDS], evens = all[k / WORDS][k % WORDS] - (odds << 8);
        counts[0] = evens & 0xffff, counts[1] = odds & 0xffff, counts[2] = evens >> 16, counts[3] = odds >> 16;
    }
}

// counts += plus - minus, whose bytes are below 128.
__device__ __forceinline__ void slide(int (&counts)[LEVELS], const u32 (&plus)[WORDS], const u32 (&minus)[WORDS]) {
#pragma unroll
    for (int level = 0; level < LEVELS; level++) {
        const int change = (plus[level / 4] + 0x80808080u - minus[level / 4]) ^ 0x80808080u;
        counts[level] = __dp4a(change, 1 << level % 4 * 8, counts[level]);
    }
}

// The sums of signs of the first three quadrants against the window. The lanes' partial sums may wrap.
__device__ __forceinline__ void sum_signs(const int (&quadrants)[4][LEVELS], u32 (&signs)[3]) {
    int window[LEVELS + 2];
#pragma unroll
    for (int v = 0; v < LEVELS; v++) window[v + 1] = quadrants[0][v] + quadrants[1][v] + quadrants[2][v] + quadrants[3][v];
    const int before = __shfl_up_sync(ALL_LANES, window[LEVELS], 1), after = __shfl_down_sync(ALL_LANES, window[1], 1);
    window[0] = lane_of_thread() ? before : 0;
    window[LEVELS + 1] = lane_of_thread() < WARP - 1 ? after : 0;
#pragma unroll
    for (int quadrant = 0; quadrant < 3; quadrant++) {
        u32 partial = 0;
#pragma unroll
        for (int v = 0; v < LEVELS; v++) partial += quadrants[quadrant][v] * u32(window[v] - window[v + 2]);
        signs[quadrant] = warp_sum(partial);
    }
}

// `sign_bit` is 128 for signed pixels. Shared memory holds a warp of `Column`s for each padded column.
__global__ void __launch_bounds__(MAX_WARPS * WARP, 1)
    ranklets_from_histograms(const u8* __restrict__ image, float* __restrict__ out, Planes planes, int half, int sign_bit,
                             int tile_height, int tile_width) {
    const int size = 2 * half, lane = lane_of_thread(), warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const int strips = (planes.width + tile_width - 1) / tile_width, bands = (planes.height + tile_height - 1) / tile_height;
    const int plane = blockIdx.x / strips / bands;
    const int top = blockIdx.x / strips % bands * tile_height, left = blockIdx.x % strips * tile_width;
    const int height = min(tile_height, planes.height - top), width = min(tile_width, planes.width - left);
    Column* const columns = dynamic_shared<Column>() + lane;

    // A warp updates at most 32 columns, and a lane reads the pixels of one.
    const int padded = width + size - 1, first_column = padded * warp / warps;
    const int own_count = padded * (warp + 1) / warps - first_column;
    Column* const own_columns = columns + first_column * WARP;
    const int column = planes.column(left + first_column + lane - half);
    const auto level_in_row = [&](int y) { return planes.at(image, plane, planes.row(top + y - half), column) ^ sign_bit; };

    for (int i = 0; i < own_count; i++) own_columns[i * WARP] = {};
    for (int y = 0; y < half; y++) {
        const int levels = level_in_row(y) | level_in_row(y + half) << 8;
        for (int i = 0; i < own_count; i++) {
            const int of_column = __shfl_sync(ALL_LANES, levels, i);
            Column counts = own_columns[i * WARP];
#pragma unroll
            for (int word = 0; word < WORDS; word++)
                counts.halves[0][word] += cumulative_counts(of_column & 255, word), counts.halves[1][word] += cumulative_counts(of_column >> 8, word);
            own_columns[i * WARP] = counts;
        }
    }

    const int start = width * warp / warps, run = width * (warp + 1) / warps - start;
    const Column *const leftmost = columns + start * WARP, *const middle = leftmost + half * WARP;
    for (int y = 0; y < height; y++) {
        const int levels = level_in_row(y) | level_in_row(y + half) << 8 | level_in_row(y + size) << 16;
        __syncthreads();
        int quadrants[4][LEVELS];
        sum_columns(quadrants[0], quadrants[2], leftmost, run ? half : 0);
        sum_columns(quadrants[1], quadrants[3], middle, run ? half : 0);
        u32 a = 0, b = 0, c = 0;  // Lane x keeps those of window x.
        for (int x = 0; x < run; x++) {
            if (x) {
                const Column leaving = leftmost[(x - 1) * WARP], crossing = middle[(x - 1) * WARP];
                const Column entering = middle[(x - 1 + half) * WARP];
#pragma unroll
                for (int part = 0; part < 2; part++) {
                    slide(quadrants[2 * part], crossing.halves[part], leaving.halves[part]);
                    slide(quadrants[2 * part + 1], entering.halves[part], crossing.halves[part]);
                }
            }
            u32 signs[3];
            sum_signs(quadrants, signs);
            if (lane == x) a = signs[0], b = signs[1], c = signs[2];
        }
        if (lane < run) {
            float* const pixel = out + planes.index(plane, top + y, left + start + lane);
            pixel[VERTICAL * planes.size()] = as_ranklet(int(a + c), half);
            pixel[HORIZONTAL * planes.size()] = as_ranklet(int(a + b), half);
            pixel[DIAGONAL * planes.size()] = as_ranklet(int(-b - c), half);
        }
        __syncthreads();
        for (int i = 0; i < own_count; i++) {
            const int of_column = __shfl_sync(ALL_LANES, levels, i);
            Column counts = own_columns[i * WARP];
#pragma unroll
            for (int word = 0; word < WORDS; word++) {
                const u32 crossing = cumulative_counts(of_column >> 8 & 255, word);
                counts.halves[0][word] += crossing - cumulative_counts(of_column & 255, word);
                counts.halves[1][word] += cumulative_counts(of_column >> 16, word) - crossing;
            }
            own_columns[i * WARP] = counts;
        }
    }
}
