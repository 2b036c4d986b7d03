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

// A thread adds one pixel's links to a zeroed hash table of (key, length, strength, weight), with a power of
// two of rows. A key in the row after those says that the table was too small.
__global__ void hash_borders(
    const int* labels, const int* edge_strength, const short* weights, u64* table, u64 rows, int axes, Shape shape
) {
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread();
    for (int axis = 0; axis < axes; axis++) {
        const int weight = weights[i64(axes - 1 - axis) * shape.pixels() + pixel];
        if (weight == NO_LINK) continue;
        const int next = pixel + shape.stride(axis);
        const int low = min(labels[pixel], labels[next]), high = max(labels[pixel], labels[next]);
        if (low == high || low < 0) continue;
        // Fibonacci hashing, with linear probing.
        const u64 key = u64(low) << 32 | high, home = (u64(low) * 0x9E3779B1u + high) * 0x9E3779B97F4A7C15ull >> 32;
        u64* row = table + 4 * rows;
        for (int probe = 0; probe < MAX_PROBES; probe++) {
            u64* candidate = table + 4 * (home + probe & rows - 1);
            const u64 held = atomicCAS(candidate, 0ull, key);
            if (held != 0 && held != key) continue;
            row = candidate;
            break;
        }
        if (row == table + 4 * rows) atomicMax(row, key);
        atomicAdd(row + LENGTH, 1ull);
        atomicAdd(row + STRENGTH, u64(edge_strength[pixel] + edge_strength[next]));
        atomicAdd(row + WEIGHT, u64(weight));
    }
}
