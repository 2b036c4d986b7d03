// Gray-scale erosion along an axis, and steepest ascent. A thread takes one pixel.
#include "common.cuh"
#include "voxels.cuh"

// Going outward, until the minimum can fall no further.
__global__ void erode(const short* image, short* out, Shape shape, int axis, int before, int after, int curvature) {
    if (global_thread() >= shape.pixels()) return;
    const int pixel = global_thread(), stride = shape.stride(axis), place = pixel / stride % shape.length(axis);
    before = min(before, place), after = min(after, shape.length(axis) - 1 - place);
    int lowest = image[pixel];
    for (int k = 1; k <= max(before, after); k++) {
        const int penalty = curvature * k * k >> CURVATURE_BITS;
        if (lowest <= penalty) break;
        const int first = image[pixel - min(k, before) * stride], second = image[pixel + min(k, after) * stride];
        lowest = min(lowest, min(first, second) + penalty);
    }
    out[pixel] = lowest;
}

__global__ void combine_heights(
    const short* sq_depth, const short* contrast, const short* threshold, short* out, Shape shape, int depth_gain, int gain
) {
    const i64 pixel = global_thread();
    if (pixel >= shape.pixels()) return;
    const int depth = sqrtf(float(sq_depth[pixel] * depth_gain * depth_gain));
    out[pixel] = min(depth + max(int(contrast[pixel]), 0) * gain / threshold[pixel], MAX_VALUE);
}

// Each thread climbs all the way by itself: paths are about as long as an object's radius, and stay in the cache.
__global__ void find_basins(const short* height, int* roots, Shape shape, Shape start, Shape stop) {
    if (global_thread() >= shape.pixels()) return;
    int pixel = global_thread(), highest = height[pixel];
    Place at(pixel, shape);
    while (highest > 0 && at.is_within(start, stop)) {
        const Place from = at;
        const int own = pixel;
#pragma unroll
        for (int side = 0; side < 6; side++) {
            const int axis = side / 2, step = side % 2 ? 1 : -1;
            const Place next(from.z + step * (axis == 2), from.y + step * (axis == 1), from.x + step * (axis == 0));
            if (!next.is_within({0, 0, 0}, shape)) continue;
            const int other = own + step * shape.stride(axis), value = height[other];
            if (value > highest || (value == highest && other < pixel)) highest = value, pixel = other, at = next;
        }
        if (pixel == own) break;
    }
    roots[global_thread()] = pixel;
}
