// A banded matrix along the middle axis of an (outer, length, inner) array. A thread sums one output.
// Neighbouring threads read neighbouring values, and their windows overlap in the first cache.
// `table` holds the first inputs of `listed` outputs, and then the rows of taps. If it lists none, they are evenly spaced.
#include "common.cuh"

template <typename T>
__global__ void apply_band(const T* __restrict__ source, const T* __restrict__ table, BandShape shape, T* __restrict__ out) {
    if (global_thread() >= shape.outputs) return;
    const u32 at = global_thread(), line = at / shape.inner, slab = line / shape.count;
    const int i = line - slab * shape.count, start = shape.listed ? int(table[i]) : shape.start + i * shape.stride;
    const int first = max(-start, 0), last = min(shape.width, shape.length - start);
    const T* taps = table + shape.listed + i64(min(i, shape.rows - 1)) * shape.width;
    const T* value = source + (i64(slab) * shape.length + start + first) * shape.inner + (at - line * shape.inner);
    T total = 0;
#pragma unroll 8
    for (int k = first; k < last; k++, value += shape.inner) total += taps[k] * *value;
    out[at] = total;
}
