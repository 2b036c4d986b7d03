// The shapes of regions, and the spread of their values. A thread takes a stretch of pixels, and updates the table
// by atomics once for each run of a label.
#include "common.cuh"
#include "voxels.cuh"

// The bits of floats sort as signed integers where they are positive, and in reverse where they are negative.
__device__ void atomic_minimum(double* target, double value) {
    const i64 bits = __double_as_longlong(value);
    if (bits >= 0) atomicMin((i64*)target, bits);
    else atomicMax((u64*)target, u64(bits));
}

__global__ void measure_shapes(const int* labels, double* table, i64 count, Shape shape, Shape stop) {
    const VolumeShape stretches{stop.depth, stop.height, (stop.width - 1) / STRETCH + 1};
    if (global_thread() >= stretches.depth * stretches.height * stretches.width) return;
    const Place at(global_thread(), stretches);
    const int* line = labels + (at.z * shape.height + at.y) * shape.width;
    int first = at.x * STRETCH, last_in_z = 0, last_in_y = 0;
    const int last = first + min(STRETCH, stop.width - first) - 1;
    for (int x = first; x <= last; x++) {
        const int label = line[x];
        last_in_z += at.z + 1 == shape.depth || line[x + shape.stride(2)] != label;
        last_in_y += at.y + 1 == shape.height || line[x + shape.width] != label;
        const bool is_last = x + 1 == shape.width || line[x + 1] != label;
        if (!is_last && x < last) continue;
        if (label >= 0) {
            const int n = x + 1 - first, ends[3] = {last_in_z, last_in_y, is_last};
            const int bounds[6] = {at.z, at.y, first, -at.z, -at.y, -x};
            const double means[4] = {1, double(at.z), double(at.y), first + (n - 1) * 0.5};
            const double spread = n * (n * n - 1) / 3 * 0.25;  // The run's own, along x.
            double* row = table + label;
#pragma unroll
            for (int a = 0; a < 4; a++) {
#pragma unroll
                for (int b = a; b < 4; b++, row += count) atomicAdd(row, n * means[a] * means[b] + (a == 3 ? spread : 0));
            }
#pragma unroll
            for (int k = 0; k < 3; k++) atomicAdd(table + (ENDS + k) * count + label, double(ends[k]));
#pragma unroll
            for (int k = 0; k < 6; k++) atomic_minimum(table + (BOUNDS + k) * count + label, bounds[k]);
        }
        first = x + 1, last_in_z = last_in_y = 0;
    }
}

// A run's squares are summed in the planes' own type, about its first value.
template <typename T>
__global__ void measure_values(const int* labels, const T* planes, const double* means, double* table, i64 pixels, i64 channels, i64 count) {
    const i64 start = global_thread() * STRETCH, stop = min(start + STRETCH, pixels), rows = channels * count;
    for (i64 channel = 0; channel < channels; channel++, planes += pixels) {
        for (i64 pixel = start; pixel < stop;) {
            const int label = labels[pixel];
            const T first = planes[pixel];
            T sum = 0, squares = 0, low = first, high = first;
            int n = 0;
            for (; pixel < stop && labels[pixel] == label; pixel++, n++) {
                const T value = planes[pixel];
                sum += value - first, squares += (value - first) * (value - first);
                low = min(low, value), high = max(high, value);
            }
            if (label < 0) continue;
            const i64 slot = channel * count + label;
            const double shift = first - means[slot];
            atomicAdd(table + slot, squares + shift * (2 * double(sum) + n * shift));
            atomic_minimum(table + rows + slot, low);
            atomic_minimum(table + 2 * rows + slot, -high);
        }
    }
}
