// One pass of the switching median. A thread takes one pixel, in every channel, with its nine values in registers.
#include "common.cuh"
#include "voxels.cuh"

template <typename T>
__global__ void switch_to_median(
    const T* planes, const bool* present, const T* bands, T* cleaned, int channels, int min_support, Shape shape
) {
    using Value = decltype(T() - T());
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread(), x = pixel % shape.width, y = pixel / shape.width % shape.height;
    u32 found = 0;  // Bit k: the k-th of the nine is there.
#pragma unroll
    for (int k = 0; k < 9; k++) {
        const int dy = k / 3 - 1, dx = k % 3 - 1;
        if (u32(x + dx) < u32(shape.width) && u32(y + dy) < u32(shape.height))
            found |= u32(!present || present[pixel + dy * shape.width + dx]) << k;
    }
    for (int c = 0; c < channels; c++, planes += shape.pixels(), cleaned += shape.pixels(), bands += 3) {
        const Value own = planes[pixel], threshold = bands[2];
        Value nine[9], result = own;
        u32 near = 0;
#pragma unroll
        for (int k = 0; k < 9; k++) {
            nine[k] = found >> k & 1 ? planes[pixel + (k / 3 - 1) * shape.width + k % 3 - 1] : bands[PADS_HIGH >> k & 1];
            near |= u32(max(own, nine[k]) - min(own, nine[k]) <= threshold) << k;
        }
        const u32 real = min_support <= MAX_LINE_SUPPORT ? near & found : 0;
        const bool is_on_line = (real & LEFT && real & RIGHT) || (real & TOP && real & BOTTOM);
        if (__popc(near) < min_support && !is_on_line) {
#pragma unroll
            for (int k = 0; k < 5; k++) {  // Five rounds of a selection sort leave the median in the middle.
#pragma unroll
                for (int later = k + 1; later < 9; later++) {
                    const Value low = min(nine[k], nine[later]);
                    nine[later] = max(nine[k], nine[later]), nine[k] = low;
                }
            }
            if (max(own, nine[4]) - min(own, nine[4]) > threshold) result = nine[4];
        }
        cleaned[pixel] = result;
    }
}
