// The steps of an image pyramid. A thread takes one pixel of the output.
#include "common.cuh"
#include "voxels.cuh"

// The weights 1, 3, 3, 1 at offsets -1 to 2, or 1 along an axis that is not halved.
__device__ int tap(int offset, int is_halved) { return is_halved && u32(offset) <= 1 ? 3 : 1; }

__global__ void halve(const short* image, short* out, Shape shape, Shape out_shape, Shape halved) {
    if (global_thread() >= out_shape.pixels()) return;
    const Place at(global_thread(), out_shape), in(halved.depth, halved.height, halved.width);
    int total = 0;
    for (int dz = -in.z; dz <= 2 * in.z; dz++)
        for (int dy = -in.y; dy <= 2 * in.y; dy++)
            for (int dx = -in.x; dx <= 2 * in.x; dx++) {
                const Place source((at.z << in.z) + dz, (at.y << in.y) + dy, (at.x << in.x) + dx);
                total += tap(dz, in.z) * tap(dy, in.y) * tap(dx, in.x) * image[source.clamp(shape)];
            }
    const int bits = 3 * (in.z + in.y + in.x);
    out[global_thread()] = total + (1 << bits >> 1) >> bits;
}

// A fine pixel between two coarse ones, of which `high` is the later.
struct Between {
    int level, high, weight;

    __device__ Between(int place, int level) : level(level) {
        const u32 doubled = 2 * u32(place) + 1 + (1 << level);
        high = doubled >> level + 1, weight = doubled & (2 << level) - 1;
    }
    __device__ int interpolate(int a, int b) const { return a + ((b - a) * weight + (1 << level) >> level + 1); }
};

__global__ void upsample(const short* coarse, short* out, Shape shape, Shape out_shape, Shape levels) {
    if (global_thread() >= out_shape.pixels()) return;
    const Place at(global_thread(), out_shape);
    const Between z(at.z, levels.depth), y(at.y, levels.height), x(at.x, levels.width);
    auto along_z = [&](int row, int column) {
        const int front = coarse[Place(z.high - 1, row, column).clamp(shape)];
        return z.weight ? z.interpolate(front, coarse[Place(z.high, row, column).clamp(shape)]) : front;
    };
    auto along_y = [&](int column) { return y.interpolate(along_z(y.high - 1, column), along_z(y.high, column)); };
    out[global_thread()] = x.interpolate(along_y(x.high - 1), along_y(x.high));
}

// Each warp adds its sums once.
__global__ void measure_blobs(const short* image, u64* sums, int margin, Shape shape, Shape axes, Shape start, Shape stop) {
    int response[2] = {0, 0};
    if (global_thread() < shape.pixels()) {
        const Place at(global_thread(), shape);
        int low = 32767, high = 0;
#pragma unroll
        for (int side = 0; side < 6; side++) {
            const int axis = side / 2, step = side % 2 ? RING_RADIUS : -RING_RADIUS;
            if (!axes.length(axis)) continue;
            const Place ring(at.z + step * (axis == 2), at.y + step * (axis == 1), at.x + step * (axis == 0));
            const int value = image[ring.clamp(shape)];
            low = min(low, value), high = max(high, value);
        }
        const int own = image[global_thread()];
        if (at.is_within(start, stop)) response[0] = max(own - high - margin, 0), response[1] = max(low - own - margin, 0);
    }
#pragma unroll
    for (int k = 0; k < 2; k++) {
        const u64 total = warp_sum(u32(response[k])), squares = warp_sum(u64(response[k] * response[k]));
        if (total && lane_of_thread() == 0) atomicAdd(sums + 2 * k, total), atomicAdd(sums + 2 * k + 1, squares);
    }
}
