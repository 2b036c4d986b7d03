// Sums over regions and along their borders, by atomics. Sums of integers are exact, so their order
// does not matter.
#include "common.cuh"
#include "voxels.cuh"

constexpr int MAX_PROBES = 128;  // Past this the table counts as full, and the host makes a larger one.

// A thread takes a stretch of one plane, and adds once for each run of a label. Row 0 is the area.
// Integers are summed as unsigned, which wraps to the signed sum.
template <typename T, typename Sum>
__global__ void sum_regions(const int* labels, const T* planes, Sum* sums, i64 pixels, i64 count) {
    const i64 first = global_thread() * STRETCH, last = min(first + STRETCH, pixels) - 1, row = blockIdx.y;
    Sum sum = 0;
    for (i64 pixel = first; pixel <= last; pixel++) {
        const int label = labels[pixel];
        if (label < 0) continue;
        sum += row ? Sum(planes[(row - 1) * pixels + pixel]) : Sum(1);
        if (pixel == last || labels[pixel + 1] != label) atomicAdd(sums + row * count + label, sum), sum = 0;
    }
}

// A border's row in a zeroed hash table with a power of two of rows, by Fibonacci hashing and linear probing.
// A key in the row after those says that the table was too small.
__device__ u64* find_row(u64* table, u64 rows, int columns, int low, int high) {
    const u64 key = u64(low) << 32 | high, home = (u64(low) * 0x9E3779B1u + high) * 0x9E3779B97F4A7C15ull >> 32;
    for (int probe = 0; probe < MAX_PROBES; probe++) {
        u64* row = table + columns * (home + probe & rows - 1);
        const u64 held = atomicCAS(row, 0ull, key);
        if (held == 0 || held == key) return row;
    }
    atomicMax(table + columns * rows, key);
    return table + columns * rows;
}

// A thread adds one pixel's links to rows of (key, length, strength, weight).
__global__ void hash_borders(
    const int* labels, const int* edge_strength, const short* weights, u64* table, u64 rows, Shape shape, int axes
) {
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread();
    for (int axis = 0; axis < axes; axis++) {
        const int weight = weights[i64(axes - 1 - axis) * shape.pixels() + pixel];
        if (weight == NO_LINK) continue;
        const int next = pixel + shape.stride(axis);
        const int low = min(labels[pixel], labels[next]), high = max(labels[pixel], labels[next]);
        if (low == high || low < 0) continue;
        u64* row = find_row(table, rows, 4, low, high);
        atomicAdd(row + LENGTH, 1ull);
        atomicAdd(row + STRENGTH, u64(edge_strength[pixel] + edge_strength[next]));
        atomicAdd(row + WEIGHT, u64(weight));
    }
}

// The same, with rows of (key, saddle).
__global__ void hash_saddles(const int* labels, const short* height, u64* table, u64 rows, Shape shape) {
    if (global_thread() >= shape.pixels() || labels[global_thread()] < 0) return;
    const int pixel = global_thread();
    for (int axis = 0; axis < 3; axis++) {
        if (!shape.has_next(pixel, axis)) continue;
        const int next = pixel + shape.stride(axis);
        const int low = min(labels[pixel], labels[next]), high = max(labels[pixel], labels[next]);
        if (low != high && low >= 0)
            atomicMax(find_row(table, rows, 2, low, high) + 1, u64(min(int(height[pixel]), int(height[next]))));
    }
}
