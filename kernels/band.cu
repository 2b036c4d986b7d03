// A banded matrix along the middle axis of an (outer, length, inner) array. A thread sums one output.
// Neighbouring threads read neighbouring values, and their windows overlap in the first cache.
// `table` holds each output's first input, and then the rows of taps.
#include "common.cuh"

__global__ void apply_band(const double* __restrict__ source, const double* __restrict__ table, int outputs,
                           int length, int count, int inner, int rows, int width, double* __restrict__ out) {
    if (global_thread() >= outputs) return;
    const int at = global_thread(), column = at % inner, i = at / inner % count, slab = at / inner / count;
    const int start = (int)table[i], last = min(width, length - start);
    const double* taps = table + count + (i64)min(i, rows - 1) * width;
    const double* line = source + (i64)slab * length * inner + column;
    double total = 0;
#pragma unroll 4
    for (int k = max(-start, 0); k < last; k++) total += taps[k] * line[(i64)(start + k) * inner];
    out[at] = total;
}
