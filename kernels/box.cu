// Iterated boxes along the middle axis of (outer, length, inner), all passes in one launch.
//
// A block takes a tile with its halo: blockDim.x neighbouring lines, in each of blockDim.z planes.
// Thread y keeps CHUNK consecutive values of one line in registers. A window is a suffix of that
// chunk, the totals of the chunks it spans, and a prefix of what follows. Nothing is subtracted.
// Each pass stores an output where its window began, so the tile slides along the line.
#include "rounding.cuh"

constexpr int CHUNK = 15;  // Odd, so that chunks start in different banks.

struct Box {
    int repeats, radius;
    double weight, edge_weight;
};

struct Job {
    i64 outer, length, inner;
    int strips, tiles, kept, reach, pitch, mode, whole;
    double scale_in, scale_out;
    Box first, second;
};

// One line of the tile in shared memory: its values, a spare chunk, and two sums for each chunk.
template <typename T>
struct Line {
    T* values;
    int chunks;

    __device__ int span() const { return chunks * CHUNK; }
    __device__ T* own() const { return values + threadIdx.y * CHUNK; }
    // Outputs that read past the tile are never kept, so the spare chunk's contents will do for them.
    __device__ const T* ahead(int by) const { return values + min((int)threadIdx.y * CHUNK + by, span()); }
    __device__ T* totals() const { return values + span() + CHUNK; }
    __device__ T* heads() const { return totals() + chunks; }
};

// Turns `own` into the sums of the `width` values that start `skip` (0 or 1) places after each.
template <typename T>
__device__ __forceinline__ void window_sums(T (&own)[CHUNK], const Line<T>& line, int width, int skip) {
    const int chunk = threadIdx.y, end = width + skip;
    T total = 0, head = 0;
#pragma unroll
    for (int j = 0; j < CHUNK; j++) {
        line.own()[j] = own[j];
        total += own[j];
        if (j < end % CHUNK) head = total;
    }
    line.totals()[chunk] = total;
    line.heads()[chunk] = head;
    __syncthreads();

    if (end < CHUNK) {
        // Narrow windows: slide the registers along, with one new value a step.
        T sums[CHUNK] = {};
#pragma unroll
        for (int tap = 0; tap < CHUNK - 1; tap++) {
            if (tap == end) break;
            if (tap >= skip) {
#pragma unroll
                for (int j = 0; j < CHUNK; j++) sums[j] += own[(tap + j) % CHUNK];
            }
            own[tap] = line.own()[CHUNK + tap];
        }
#pragma unroll
        for (int j = 0; j < CHUNK; j++) own[j] = sums[j];
        return;
    }
    T suffix = 0;
#pragma unroll
    for (int j = CHUNK - 1; j >= 0; j--) {
        const T with_own = suffix + own[j];
        own[j] = skip ? suffix : with_own;
        suffix = with_own;
    }
    const int last = min(chunk + end / CHUNK, line.chunks - 1);
    T rest = line.heads()[last];
    for (int other = chunk + 1; other < last; other++) rest += line.totals()[other];
#pragma unroll
    for (int j = 0; j < CHUNK; j++) {
        own[j] += rest;
        rest += line.ahead(end)[j];
    }
}

// Gives the places outside `low` to `high`, which lie beyond the line's ends, the border's values.
template <typename T>
__device__ __forceinline__ void renew_border(T (&own)[CHUNK], const Line<T>& line, int low, int high, int mode) {
    const int start = threadIdx.y * CHUNK;
#pragma unroll
    for (int j = 0; j < CHUNK; j++) line.own()[j] = own[j];
    __syncthreads();
    const T before = mode == CONSTANT ? T(0) : line.values[max(low, 0)];
    const T after = mode == CONSTANT ? T(0) : line.values[min(high, line.span() - 1)];
#pragma unroll
    for (int j = 0; j < CHUNK; j++) own[j] = start + j < low ? before : start + j > high ? after : own[j];
    __syncthreads();
}

template <typename In, typename Out, typename T>
__global__ void __launch_bounds__(4096 / sizeof(T), 1)
    box_lines(const In* __restrict__ lines, Out* __restrict__ out, const Job job) {
    const int chunks = blockDim.y;
    const Line<T> line{dynamic_shared<T>() + (threadIdx.z * blockDim.x + threadIdx.x) * job.pitch, chunks};
    const i64 column = (i64)(blockIdx.x % job.strips) * blockDim.x + threadIdx.x;
    const i64 first = (i64)(blockIdx.x / job.strips % job.tiles) * job.kept;
    const i64 plane = (i64)(blockIdx.x / job.strips / job.tiles) * blockDim.z + threadIdx.z;
    const bool active = column < job.inner && plane < job.outer;
    const i64 base = plane * job.length * job.inner + column, origin = first - job.reach;
    const int kept = active ? min((i64)job.kept, job.length - first) : 0;
    // The tile's places that lie on the line.
    int low = max(-origin, 0ll), high = min(job.length - origin, (i64)line.span()) - 1;

    // Neighbouring threads read neighbouring values, then trade them for a chunk.
    T own[CHUNK];
    i64 index = base + (origin + threadIdx.y) * job.inner;
#pragma unroll
    for (int j = 0; j < CHUNK; j++, index += chunks * job.inner) {
        const int place = j * chunks + threadIdx.y;
        own[j] = active && place >= low && place <= high ? T(lines[index]) : T(0);
    }
#pragma unroll
    for (int j = 0; j < CHUNK; j++) line.values[j * chunks + threadIdx.y] = own[j];
    if (active && job.mode != CONSTANT) {
        for (int place = threadIdx.y; place < line.span(); place += chunks)
            if (place < low || place > high)
                line.values[place] = lines[base + source_index(origin + place, job.length, job.mode) * job.inner];
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < CHUNK; j++) own[j] = line.own()[j] * T(job.scale_in);

    for (int pass = 0; pass < job.first.repeats + job.second.repeats; pass++) {
        const Box box = pass < job.first.repeats ? job.first : job.second;
        const T weight = box.weight, edge_weight = box.edge_weight;
        const int width = 2 * box.radius + 1, extended = box.edge_weight > 0;
        // The other borders are symmetries, which a box keeps.
        if (pass && (job.mode == NEAREST || job.mode == CONSTANT)) renew_border(own, line, low, high, job.mode);
        window_sums(own, line, width, extended);
#pragma unroll
        for (int j = 0; j < CHUNK; j++) {
            own[j] = product(own[j], weight);
            if (extended) own[j] += product(line.own()[j] + line.ahead(width + 1)[j], edge_weight);
            if (job.whole) own[j] = rint(own[j]);
        }
        low -= box.radius + extended, high -= box.radius + extended;
        __syncthreads();
    }

#pragma unroll
    for (int j = 0; j < CHUNK; j++) line.own()[j] = own[j] * T(job.scale_out);
    __syncthreads();
    for (int place = threadIdx.y; place < kept; place += chunks)
        out[base + (first + place) * job.inner] = rounded<Out>(line.values[place]);
}
