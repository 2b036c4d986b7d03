// A pixel's place in a (z, y, x) image of fewer than 2^31 pixels.

struct Shape : VolumeShape {
    __device__ int pixels() const { return depth * height * width; }
    // Axes are counted back from x.
    __device__ int length(int axis) const { return axis == 0 ? width : axis == 1 ? height : depth; }
    __device__ int stride(int axis) const { return axis == 0 ? 1 : axis == 1 ? width : height * width; }
    __device__ bool has_previous(int pixel, int axis) const { return pixel / stride(axis) % length(axis) > 0; }
    __device__ bool has_next(int pixel, int axis) const { return pixel / stride(axis) % length(axis) < length(axis) - 1; }
};

// A pixel's coordinates, or any other three integers along z, y and x.
struct Place {
    int z, y, x;

    __device__ Place(int z, int y, int x) : z(z), y(y), x(x) {}
    __device__ Place(int pixel, VolumeShape shape)
        : z(pixel / shape.width / shape.height), y(pixel / shape.width % shape.height), x(pixel % shape.width) {}
    __device__ bool is_within(VolumeShape start, VolumeShape stop) const {
        return z >= start.depth && z < stop.depth && y >= start.height && y < stop.height && x >= start.width && x < stop.width;
    }
    // The index of the nearest pixel of the image.
    __device__ int clamp(VolumeShape shape) const {
        const int row = max(min(z, shape.depth - 1), 0) * shape.height + max(min(y, shape.height - 1), 0);
        return row * shape.width + max(min(x, shape.width - 1), 0);
    }
};
