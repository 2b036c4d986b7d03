// Distances between neighbouring pixels, and smoothing. A thread takes one pixel.
#include "common.cuh"
#include "voxels.cuh"

constexpr int LINK_GAIN = 4, LARGEST_GRADIENT = 1 << 18;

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

__global__ void link_weights(const short* planes, short* weights, int channels, int axes, Shape shape) {
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread();
    for (int axis = 0; axis < axes; axis++) {
        const int next = pixel + shape.stride(axis);
        int weight = NO_LINK;
        if (shape.has_next(pixel, axis)) {
            const i64 squares = squared_distance(planes, channels, shape.pixels(), pixel, next);
            weight = min(whole_root(squares * LINK_GAIN * LINK_GAIN), NO_LINK - 1);
        }
        weights[i64(axes - 1 - axis) * shape.pixels() + pixel] = weight;
    }
}

__global__ void gradient(const int* planes, int* lengths, int channels, int axes, Shape shape) {
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread();
    i64 squares = 0;
    for (int axis = 0; axis < axes; axis++) {
        const int stride = shape.stride(axis);
        const bool back = shape.has_previous(pixel, axis), forward = shape.has_next(pixel, axis);
        squares += squared_distance(planes, channels, shape.pixels(), pixel - back * stride, pixel + forward * stride);
    }
    lengths[pixel] = min(whole_root(squares), LARGEST_GRADIENT);
}

__global__ void tent_sums(const int* lines, int* sums, int count, int length, int inner, int width, int divisor) {
    if (global_thread() >= count) return;
    const int pixel = global_thread(), place = pixel / inner % length;
    const int* line = lines + (pixel - place * inner);
    int total = 0;
    for (int offset = 1 - width; offset < width; offset++)
        total += (width - abs(offset)) * line[source_index<i64>(i64(place) + offset, length, REFLECT) * inner];
    sums[pixel] = __double2int_rn(double(total) / divisor);
}
