// Distances between neighboring pixels, and smoothing. A thread takes one pixel.
#include "borders.cuh"
#include "voxels.cuh"

template <typename T>
__device__ i64 squared_distance(const T* planes, int channels, i64 plane, int first, int second) {
    i64 squares = 0;
    for (int c = 0; c < channels; c++, planes += plane) {
        const int difference = planes[first] - planes[second];
        squares += i64(difference) * difference;
    }
    return squares;
}

// The root rounded down, or `max_distance`, which is at most 2^20. Float32 is then within 1 of it.
__device__ int integer_root(i64 squares, int max_distance) {
    const int root = fminf(sqrtf(float(u32(squares >> 32)) * 0x1p32f + float(u32(squares))) + 0.5f, max_distance);
    return root - (i64(root) * root > squares);
}

__global__ void measure_links(const short* planes, short* weights, int channels, int axes, Shape shape) {
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread();
    for (int axis = 0; axis < axes; axis++) {
        const int next = pixel + shape.stride(axis);
        int weight = NO_LINK;
        if (shape.has_next(pixel, axis)) {
            const i64 squares = squared_distance(planes, channels, shape.pixels(), pixel, next);
            weight = integer_root(squares * LINK_GAIN * LINK_GAIN, NO_LINK - 1);
        }
        weights[i64(axes - 1 - axis) * shape.pixels() + pixel] = weight;
    }
}

__global__ void measure_gradient(const int* planes, int* lengths, int channels, int axes, Shape shape, Shape weights) {
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread();
    i64 squares = 0;
    for (int axis = 0; axis < axes; axis++) {
        const int stride = shape.stride(axis);
        const bool back = shape.has_previous(pixel, axis), forward = shape.has_next(pixel, axis);
        squares += weights.length(axis) * squared_distance(planes, channels, shape.pixels(), pixel - back * stride, pixel + forward * stride);
    }
    lengths[pixel] = integer_root(u64(squares) / AXIS_WEIGHT, MAX_GRADIENT);
}

template <int WIDTH>
__global__ void convolve_tent(const int* __restrict__ lines, int* sums, int count, int length, int inner, int divisor) {
    if (global_thread() >= count) return;
    const int pixel = global_thread(), place = u32(pixel) / inner % length;
    int total = 0;
    if (place >= WIDTH - 1 && place <= length - WIDTH) {
#pragma unroll
        for (int offset = 1 - WIDTH; offset < WIDTH; offset++) total += (WIDTH - abs(offset)) * lines[pixel + offset * inner];
    } else {
#pragma unroll 1
        for (int offset = 1 - WIDTH; offset < WIDTH; offset++)
            total += (WIDTH - abs(offset)) * lines[pixel + (source_index<i64>(i64(place) + offset, length, REFLECT) - place) * inner];
    }
    const int size = (u32(abs(total)) + divisor / 2) / divisor;  // The divisor is odd, so there are no ties.
    sums[pixel] = total < 0 ? -size : size;
}
