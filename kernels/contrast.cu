// Distances between neighbouring pixels. A thread takes one pixel.
#include "common.cuh"
#include "voxels.cuh"

constexpr int NO_LINK = 32767, LINK_GAIN = 4;

template <typename T>
__device__ i64 squared_distance(const T* planes, int channels, i64 plane, int first, int second) {
    i64 squares = 0;
    for (int c = 0; c < channels; c++, planes += plane) {
        const int difference = planes[first] - planes[second];
        squares += i64(difference) * difference;
    }
    return squares;
}

__device__ int whole_root(i64 squares) { return int(sqrt(squares + 0.5)); }

__device__ bool is_present(const bool* present, int pixel) { return !present || present[pixel]; }

__global__ void link_weights(const short* planes, const bool* present, short* weights, int channels, int axes, Shape shape) {
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread();
    for (int axis = 0; axis < axes; axis++) {
        const int next = pixel + shape.stride(axis);
        int weight = NO_LINK;
        if (shape.has_next(pixel, axis) && is_present(present, pixel) && is_present(present, next)) {
            const i64 squares = squared_distance(planes, channels, shape.pixels(), pixel, next);
            weight = min(whole_root(squares * LINK_GAIN * LINK_GAIN), NO_LINK - 1);
        }
        weights[i64(axes - 1 - axis) * shape.pixels() + pixel] = weight;
    }
}

__global__ void gradient(const int* planes, const bool* present, int* lengths, int channels, int axes, Shape shape) {
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread();
    i64 squares = 0;
    for (int axis = 0; axis < axes && is_present(present, pixel); axis++) {
        const int stride = shape.stride(axis);
        const bool back = shape.has_previous(pixel, axis) && is_present(present, pixel - stride);
        const bool forward = shape.has_next(pixel, axis) && is_present(present, pixel + stride);
        squares += squared_distance(planes, channels, shape.pixels(), pixel - back * stride, pixel + forward * stride);
    }
    lengths[pixel] = whole_root(squares);
}
