// Iterated boxes along the middle axis of (outer, length, inner), all passes in one launch.
//
// A block takes a tile with its halo: blockDim.x neighbouring lines, in each of blockDim.z planes.
// Thread y keeps CHUNK consecutive values of one line in registers. A window is a suffix of that
// chunk, the totals of the chunks it spans, and a prefix of what follows. Nothing is subtracted.
// Each pass stores an output where its window began, so the tile slides along the line.
#include "borders.cuh"
#include "rounding.cuh"

// One line of the tile in shared memory: its values, a spare chunk, and two sums for each chunk.
// EXTENDED boxes have end taps of their own weight. WHOLE rounds each pass as the CPU does.
template <typename T, int CHUNK, bool EXTENDED, bool WHOLE>
struct Line {
    T* values;
    int chunks;

    __device__ int span() const { return chunks * CHUNK; }
    __device__ T* own() const { return values + threadIdx.y * CHUNK; }
    __device__ T* totals() const { return values + span() + CHUNK; }
    __device__ T* heads() const { return totals() + chunks; }

    __device__ __forceinline__ void publish(const T (&chunk)[CHUNK]) const {
#pragma unroll
        for (int j = 0; j < CHUNK; j++) own()[j] = chunk[j];
    }

    static __device__ __forceinline__ T mean(T sum, T first, T last, const Box& box) {
        if (!WHOLE) return EXTENDED ? sum * box.weight + (first + last) * box.edge_weight : sum * box.weight;
        const T inner = product(sum, box.weight);
        return rint(EXTENDED ? inner + product(first + last, box.edge_weight) : inner);
    }

    // A pass whose windows reach past the thread's chunk.
    __device__ __forceinline__ void wide_pass(T (&chunk)[CHUNK], const Box& box) const {
        const int row = threadIdx.y, end = 2 * box.radius + 1 + EXTENDED;
        const u32 in_head = (1u << end % CHUNK) - 1;
        T head = 0, suffix = 0;
#pragma unroll
        for (int j = CHUNK - 1; j >= 0; j--) {
            if (in_head >> j & 1) head += chunk[j];
            const T with_own = suffix + chunk[j];
            chunk[j] = EXTENDED ? suffix : with_own;
            suffix = with_own;
        }
        totals()[row] = suffix, heads()[row] = head;
        __syncthreads();

        // Outputs that read past the tile are never kept, so the spare chunk's contents will do for them.
        const T* const ahead = values + min(row * CHUNK + end, span());
        const int last = min(row + end / CHUNK, chunks - 1);
        T rest = heads()[last];
#pragma unroll 1
        for (int other = row + 1; other < last; other++) rest += totals()[other];
#pragma unroll
        for (int j = 0; j < CHUNK; j++) {
            chunk[j] = mean(chunk[j] + rest, EXTENDED ? own()[j] : T(0), ahead[j], box);
            rest += ahead[j];
        }
    }

    // A narrow window is a suffix of one run of WIDTH values and a prefix of the next (van Herk 1992).
    template <int RADIUS = 0>
    __device__ __forceinline__ void narrow_pass(T (&chunk)[CHUNK], const Box& box) const {
        constexpr int WIDTH = 2 * RADIUS + 1;
        if constexpr (WIDTH + 2 < CHUNK)
            if (box.radius > RADIUS) return narrow_pass<RADIUS + 1>(chunk, box);
        const auto at = [&](int j) { return j < CHUNK ? chunk[j] : own()[j]; };
#pragma unroll
        for (int start = 0; start < CHUNK; start += WIDTH) {
            T suffixes[WIDTH], prefix;
#pragma unroll
            for (int k = WIDTH - 1; k >= 0; k--)
                suffixes[k] = k == WIDTH - 1 ? at(start + EXTENDED + k) : at(start + EXTENDED + k) + suffixes[k + 1];
#pragma unroll
            for (int k = 0; k < WIDTH; k++) {
                const int j = start + k;
                if (j >= CHUNK) break;
                const T next = at(j + EXTENDED + WIDTH);
                chunk[j] = mean(k ? suffixes[k] + prefix : suffixes[k], chunk[j], next, box);
                prefix = k ? prefix + next : next;
            }
        }
    }

    __device__ __forceinline__ void pass(T (&chunk)[CHUNK], const Box& box) const {
        publish(chunk);
        if constexpr (CHUNK == MIN_CHUNK) {  // Longer chunks are chosen only for wide boxes.
            if (2 * box.radius + 1 < CHUNK) {
                __syncthreads();
                return narrow_pass(chunk, box);
            }
        }
        wide_pass(chunk, box);
    }

    // Gives the places outside `low` to `high`, which lie beyond the line's ends, the border's values.
    __device__ __forceinline__ void renew_border(T (&chunk)[CHUNK], int low, int high, int mode) const {
        const int start = threadIdx.y * CHUNK;
        publish(chunk);
        __syncthreads();
        const T before = mode == CONSTANT ? T(0) : values[max(low, 0)];
        const T after = mode == CONSTANT ? T(0) : values[max(min(high, span() - 1), 0)];
#pragma unroll
        for (int j = 0; j < CHUNK; j++) chunk[j] = start + j < low ? before : start + j > high ? after : chunk[j];
        __syncthreads();
    }
};

// With TRANSPOSED, neighbouring threads read and write neighbouring places, and exchange them for chunks in
// shared memory. Without it, the block's lines are enough to fill each memory sector.
template <typename In, typename Out, int CHUNK, bool EXTENDED, bool WHOLE, bool TRANSPOSED>
__device__ __forceinline__ void filter_tile(
    const In* __restrict__ lines, Out* __restrict__ out, const BoxParams params, const u32 block) {
    using T = decltype(params.scale_in);
    const int chunks = blockDim.y;
    const Line<T, CHUNK, EXTENDED, WHOLE> line{
        dynamic_shared<T>() + (threadIdx.z * blockDim.x + threadIdx.x) * params.pitch, chunks};
    const u32 tile = block / params.strips, group = tile / params.tiles;
    const int column = (block - tile * params.strips) * blockDim.x + threadIdx.x;
    const i64 first = i64(tile - group * params.tiles) * params.kept, plane = i64(group) * blockDim.z + threadIdx.z;
    const bool active = column < params.inner && plane < params.outer;
    const i64 base = plane * params.length * params.inner + column, origin = first - params.reach;
    // The tile's places that lie on the line.
    int low = max(-origin, 0ll), high = min(params.length - origin, i64(line.span())) - 1;
    // This thread reads and writes the places start + j × step.
    const int start = TRANSPOSED ? threadIdx.y : threadIdx.y * CHUNK, step = TRANSPOSED ? chunks : 1;
    const u32 stride = step * params.inner;

    T chunk[CHUNK];
    const In* const source = lines + base + (origin + start) * params.inner;
    const u32 readable = active ? high - low + 1 : 0;
#pragma unroll
    for (int j = 0; j < CHUNK; j++) chunk[j] = u32(start + j * step - low) < readable ? T(*strided(source, j * sizeof(In), stride)) : T(0);

    const int outside = params.mode == CONSTANT ? 0 : low + line.span() - 1 - high;
    if (TRANSPOSED || outside) {
#pragma unroll
        for (int j = 0; j < CHUNK; j++) line.values[start + j * step] = chunk[j];
        if (outside) __syncthreads();
#pragma unroll 1
        for (int k = threadIdx.y; active && k < outside; k += chunks) {
            const int place = k < low ? k : k - low + high + 1;
            line.values[place] = lines[base + source_index(origin + place, params.length, params.mode) * params.inner];
        }
        __syncthreads();
#pragma unroll
        for (int j = 0; j < CHUNK; j++) chunk[j] = line.own()[j];
    }
#pragma unroll
    for (int j = 0; j < CHUNK; j++) chunk[j] *= params.scale_in;

#pragma unroll 1
    for (int pass = 0; pass < params.first.repeats + params.second.repeats; pass++) {
        const Box box = pass < params.first.repeats ? params.first : params.second;
        if (pass) __syncthreads();
        // The other borders are symmetries, which a box keeps.
        if (pass && (params.mode == NEAREST || params.mode == CONSTANT)) line.renew_border(chunk, low, high, params.mode);
        line.pass(chunk, box);
        low -= box.radius + EXTENDED, high -= box.radius + EXTENDED;
    }

    if (TRANSPOSED) {
        __syncthreads();
        line.publish(chunk);
        __syncthreads();
#pragma unroll
        for (int j = 0; j < CHUNK; j++) chunk[j] = line.values[start + j * step];
    }
    Out* const target = out + base + (first + start) * params.inner;
    const int writable = active ? min(i64(params.kept), params.length - first) - start : 0;
#pragma unroll
    for (int j = 0; j < CHUNK; j++)
        if (j * step < writable) *strided(target, j * sizeof(Out), stride) = rounded<Out>(chunk[j] * params.scale_out);
}

template <typename In, typename Out, int CHUNK, bool EXTENDED, bool WHOLE, bool TRANSPOSED>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    box_lines(const In* __restrict__ lines, Out* __restrict__ out, const BoxParams params) {
    filter_tile<In, Out, CHUNK, EXTENDED, WHOLE, TRANSPOSED>(lines, out, params, blockIdx.x);
}

// `params` describes one image. A row of `table` holds an image's two boxes, field by field, and their reach.
template <typename In, typename Out, int CHUNK, bool EXTENDED, bool WHOLE, bool TRANSPOSED>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    box_lines_by_image(const In* __restrict__ lines, Out* __restrict__ out, const decltype(Box::weight)* __restrict__ table,
                       BoxParams params, const u32 blocks_per_image) {
    const u32 image = blockIdx.x / blocks_per_image;
    const auto* const row = table + image * 9;
    params.first = {int(row[0]), int(row[1]), row[2], row[3]};
    params.second = {int(row[4]), int(row[5]), row[6], row[7]};
    params.reach = int(row[8]);
    const i64 offset = image * params.outer * params.length * params.inner;
    filter_tile<In, Out, CHUNK, EXTENDED, WHOLE, TRANSPOSED>(lines + offset, out + offset, params, blockIdx.x - image * blocks_per_image);
}
