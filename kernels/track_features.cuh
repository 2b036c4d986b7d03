// Resampling, describing and correlating patches, by a whole block in its shared memory.
// Each function that the block calls together ends with a barrier.
// cuda.py puts the constants and the structs of gpushift/ops/track/config.py before this.
#include "common.cuh"

constexpr int WARPS = THREADS / WARP;
constexpr int QUADS = CHANNELS / 4, FILTER_QUADS = FILTER * FILTER * QUADS;
constexpr int WINDOW_QUADS = GRID * GRID * QUADS;
constexpr int STRIDE = THREADS / QUADS * QUADS;  // Keeps a thread on one quad of the channels.
constexpr int TILE = 40;                         // Positions along a tile of a scan.
constexpr int SCAN_RUN = 5;                      // Those of a column that one thread takes.
static_assert(TILE % SCAN_RUN == 0);

// threadIdx.x, read afresh. Else the compiler keeps all that follows from it, and runs out of registers.
__device__ __forceinline__ int thread_index() {
#ifdef __CUDA_ARCH__
    int index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
#else
    return threadIdx.x;
#endif
}

// Unrolling these would cost more registers than two blocks on a multiprocessor leave.
#define FOR_EACH(i, count) _Pragma("unroll 1") for (int i = thread_index(); i < (count); i += THREADS)

struct Shared {
    float4 cells[WINDOW_QUADS];  // Also a scan's tile, and the middle of the context.
    float4 filter[FILTER_QUADS], small[FILTER_QUADS];
    float4 partial[WARPS * QUADS];
    Motion motion;
    Search search;
    float tried[TRIALS], trial_energies[TRIALS];
    float back_projection[GRID * GRID], energy[GRID * GRID];
    float response[SHIFTS * SHIFTS], blurred[SHIFTS * SHIFTS];
    union {
        float brightness[SIDE * SIDE];
        float ranks[TILE * TILE];
        float parts[2][SHIFTS * SHIFTS * QUADS];
        int votes[BINS * 2];
    };
};
static_assert(sizeof(Shared) <= SHARED_BYTES && sizeof(Model) % sizeof(float4) == 0);
static_assert(THREADS >= SHIFTS * SHIFTS && THREADS >= FILTER_QUADS, "each takes a thread");
static_assert((TILE + TEMPLATE - 1) * (TILE + TEMPLATE - 1) <= WINDOW_QUADS, "a tile must fit");

__device__ __forceinline__ Shared& shared() { return *dynamic_shared<Shared>(); }

__device__ __forceinline__ float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ __forceinline__ float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
__device__ __forceinline__ float2 operator*(float2 a, float2 b) { return {a.x * b.x, a.y * b.y}; }
__device__ __forceinline__ float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }
__device__ __forceinline__ float4 operator+(float4 a, float4 b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
__device__ __forceinline__ float4 operator-(float4 a, float4 b) {
    return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
}
__device__ __forceinline__ float4 operator*(float4 a, float b) {
    return {a.x * b, a.y * b, a.z * b, a.w * b};
}
__device__ __forceinline__ float dot(float4 a, float4 b) {
    return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
__device__ __forceinline__ float clamp(float value, float low, float high) {
    return fminf(fmaxf(value, low), high);
}

// A place in a map, counted from the map's middle.
__device__ __forceinline__ float2 from_middle(int x, int y, int columns, int rows) {
    return {x - (columns - 1) / 2.f, y - (rows - 1) / 2.f};
}

__device__ __forceinline__ float4 block_sum(float4 value) {
    value = {warp_sum(value.x), warp_sum(value.y), warp_sum(value.z), warp_sum(value.w)};
    if (threadIdx.x % WARP == 0) shared().partial[threadIdx.x / WARP] = value;
    __syncthreads();
    float4 total = {};
    for (int warp = 0; warp < WARPS; warp++) total = total + shared().partial[warp];
    __syncthreads();
    return total;
}

// The sum over the threads with this one's `quad`, which must be threadIdx.x % QUADS where `value` is not 0.
__device__ __forceinline__ float4 sum_by_quad(float4 value, int quad) {
    const int lane = lane_of_thread();
    for (int step = QUADS; step < WARP; step *= 2) {
        const float4 other = {
            __shfl_down_sync(ALL_LANES, value.x, step), __shfl_down_sync(ALL_LANES, value.y, step),
            __shfl_down_sync(ALL_LANES, value.z, step), __shfl_down_sync(ALL_LANES, value.w, step)
        };
        if (lane + step < WARP) value = value + other;
    }
    if (lane < QUADS) shared().partial[threadIdx.x / WARP * QUADS + threadIdx.x % QUADS] = value;
    __syncthreads();
    float4 total = {};
    for (int warp = 0; warp < WARPS; warp++) total = total + shared().partial[warp * QUADS + quad];
    __syncthreads();
    return total;
}

struct Best {
    float rank;
    int index;

    __device__ void offer(float other_rank, int other_index) {
        if (other_rank > rank || (other_rank == rank && other_index < index))
            rank = other_rank, index = other_index;
    }
};

// The first of the highest of the threads' offers.
__device__ __forceinline__ Best block_best(Best best) {
    for (int step = WARP / 2; step; step /= 2)
        best.offer(__shfl_xor_sync(ALL_LANES, best.rank, step), __shfl_xor_sync(ALL_LANES, best.index, step));
    Best* partial = reinterpret_cast<Best*>(shared().partial);
    if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP] = best;
    __syncthreads();
    for (int warp = 0; warp < WARPS; warp++) best.offer(partial[warp].rank, partial[warp].index);
    __syncthreads();
    return best;
}

// The two pixels that a sample blends along one axis.
struct Taps {
    int low, high;
    float blend;

    __device__ Taps(float place, float pitch, int length) {
        const float gap = fmaxf(floorf(pitch / 2 + 0.5f), 1), position = place - gap / 2,
                    first = floorf(position);
        low = clamp(first, 0, length - 1), high = clamp(first + gap, 0, length - 1);
        blend = __fdividef(position - first + (gap - 1) / 2, gap);
    }
};

template <typename T>
struct Frame : Shape {
    const T* pixels;
    float low, gain;

    // Red, green, blue and brightness, `steps` pitches from the centre.
    __device__ float4 sample(float2 center, float2 pitch, float2 steps) const {
        const Taps x(center.x + steps.x * pitch.x, pitch.x, width),
            y(center.y + steps.y * pitch.y, pitch.y, height);
        const T *upper = pixels + (i64)y.low * width * pixel_step,
                *lower = pixels + (i64)y.high * width * pixel_step;
        const auto read = [&](int channel) {
            const i64 plane = (i64)channel * channel_step;
            const i64 left = plane + x.low * pixel_step, right = plane + x.high * pixel_step;
            float top = __ldg(upper + left), bottom = __ldg(lower + left);
            top += ((float)__ldg(upper + right) - top) * x.blend;
            bottom += ((float)__ldg(lower + right) - bottom) * x.blend;
            return clamp((top + (bottom - top) * y.blend - low) * gain, -HEADROOM, 1 + HEADROOM);
        };
        const float red = read(0);
        if (channels == 1) return {red, red, red, red};
        const float green = read(1), blue = read(2);
        return {red, green, blue, (red + green + blue) * (1 / 3.f)};
    }
};

__device__ __forceinline__ int color_bin(float4 color) {
    const int red = clamp(color.x * LEVELS, 0, LEVELS - 1), blue = clamp(color.z * LEVELS, 0, LEVELS - 1);
    return (blue * LEVELS + (int)clamp(color.y * LEVELS + STAGGER, 0, LEVELS - 1)) * LEVELS + red;
}

// How much of this colour is the target's.
__device__ __forceinline__ float back_projection(float4 color, const float2* colors, const Params& params) {
    const float2 fractions = colors[color_bin(color)];
    return __fdividef(fractions.x, fractions.x + fractions.y + params.min_color_mass);
}

// Sample and describe `count` x `count` cells of the given size. With `colors`, also fill `back_projection`.
template <typename T>
__device__ __forceinline__ void compute_features(
    const Frame<T>& frame, const Tables& tables, const Params& params, const float2* colors, float2 center,
    float2 cell_size, int count, float4* cells
) {
    Shared& s = shared();
    const int side = count * CELL + 2 * RIM;
    const auto sample = [&](int x, int y) {
        const float4 color = frame.sample(center, cell_size * (1.f / CELL), from_middle(x, y, side, side));
        s.brightness[y * side + x] = color.w;
        return color;
    };
    FOR_EACH(cell, count * count) {
        float4 color = {};
        float alike = 0;
#pragma unroll 2
        for (int i = 0; i < CELL * CELL; i++) {
            const float4 one =
                sample(cell % count * CELL + RIM + i % CELL, cell / count * CELL + RIM + i / CELL);
            color = color + one * (1.f / (CELL * CELL));
            if (colors) alike += back_projection(one, colors, params);
        }
        float4 features = (color - float4{color.w, color.w, color.w, 0}) * params.color_gain;
        features.w = color.w * params.brightness_gain;
        cells[cell * QUADS + 2] = features, s.back_projection[cell] = alike / (CELL * CELL);
    }
    FOR_EACH(i, 4 * RIM * (side - RIM)) {  // The rim, which only the edges need, as four arms of a pinwheel.
        const int arm = i % 4, depth = i / 4 % RIM, along = i / (4 * RIM);
        const int x = arm & 1 ? side - 1 - depth : along, y = arm & 1 ? along : depth;
        sample(arm & 2 ? side - 1 - x : x, arm & 2 ? side - 1 - y : y);
    }
    __syncthreads();
    FOR_EACH(cell, count * count) {
        const auto tap = [](int i) { return i % (TAPS - 1) ? INNER_TAP : OUTER_TAP; };
        float edges[DIRECTIONS] = {};
#pragma unroll 1
        for (int y = 0; y < TAPS; y++)
#pragma unroll 2
            for (int x = 0; x < TAPS; x++) {
                const float* at =
                    s.brightness + (cell / count * CELL + 1 + y) * side + cell % count * CELL + 1 + x;
                const float weight = tap(x) * tap(y);
                const float dx = (at[1] - at[-1]) * weight, dy = (at[side] - at[-side]) * weight;
                const float least = EDGE_CUTOFF * sqrtf(dx * dx + dy * dy);
                for (int k = 0; k < DIRECTIONS; k++)
                    edges[k] += fmaxf(tables.cosines[k] * dx + tables.sines[k] * dy - least, 0);
            }
        const float4 first = float4{edges[0], edges[1], edges[2], edges[3]} * EDGE_GAIN;
        const float4 second = float4{edges[4], edges[5], edges[6], edges[7]} * EDGE_GAIN;
        cells[cell * QUADS] = first, cells[cell * QUADS + 1] = second;
        s.energy[cell] = dot(first, first) + dot(second, second);
    }
    __syncthreads();
    FOR_EACH(cell, count * count) {
        float around = 0;
        for (int dy = -1; dy <= 1; dy++)
            for (int dx = -1; dx <= 1; dx++) {
                const int x = min(max(cell % count + dx, 0), count - 1),
                          y = min(max(cell / count + dy, 0), count - 1);
                around += s.energy[y * count + x] * (dx ? 1 : 2) * (dy ? 1 : 2);
            }
        const float scale = rsqrtf(around / 16 + params.min_contrast * params.min_contrast);
        for (int quad = 0; quad < 2; quad++) cells[cell * QUADS + quad] = cells[cell * QUADS + quad] * scale;
    }
    __syncthreads();
}

// Add one column of a kernel to RUN outputs that lie below each other, and so share their loads.
template <int SIZE, int RUN>
__device__ __forceinline__ void correlate_column(
    const float4* image, int stride, const float4* kernel, int kernel_stride, float (&totals)[RUN]
) {
    float4 values[SIZE + RUN - 1];
    for (int y = 0; y < RUN - 1; y++) values[y] = image[y * stride];
#pragma unroll
    for (int y = 0; y < SIZE; y++) {
        const float4 weights = kernel[y * kernel_stride];
        values[y + RUN - 1] = image[(y + RUN - 1) * stride];
        for (int k = 0; k < RUN; k++) {
            const float4 v = values[y + k];
            totals[k] = totals[k] + v.x * weights.x + v.y * weights.y + v.z * weights.z + v.w * weights.w;
        }
    }
}

// The correlation of `cells` with a kernel of the filter's shape, at shift threadIdx.x.
// A thread sums one quad of half of the kernel's columns for a run of shifts, and then gathers its own.
__device__ __forceinline__ float correlate_cells(const float4* kernel) {
    constexpr int RUN = 6, RUNS = (SHIFTS + RUN - 1) / RUN, ROW = SHIFTS * QUADS, HALF = FILTER / 2;
    static_assert(2 * RUNS * ROW <= THREADS);
    Shared& s = shared();
    const int own = thread_index(), column = own % ROW, first = own / ROW % RUNS * RUN,
              half = own / (ROW * RUNS);
    if (half < 2) {
        const int top = min(first, SHIFTS - RUN);
        float totals[RUN] = {};
#pragma unroll 1
        for (int x = half * HALF * QUADS; x < (half + 1) * HALF * QUADS; x += QUADS)
            correlate_column<FILTER>(
                s.cells + top * GRID * QUADS + column + x, GRID * QUADS, kernel + x + own % QUADS,
                FILTER * QUADS, totals
            );
        for (int k = 0; k < RUN; k++)
            if (top + k >= first) s.parts[half][(top + k) * ROW + column] = totals[k];
    }
    __syncthreads();
    float total = 0;
    if (own < SHIFTS * SHIFTS)
        for (int k = 0; k < 2 * QUADS; k++) total += s.parts[k / QUADS][own * QUADS + k % QUADS];
    __syncthreads();
    return total;
}
