// A pixel's place in a (z, y, x) image of fewer than 2^31 pixels.

struct Shape : VolumeShape {
    __device__ int pixels() const { return depth * height * width; }
    // Axes are counted back from x.
    __device__ int length(int axis) const { return axis == 0 ? width : axis == 1 ? height : depth; }
    __device__ int stride(int axis) const { return axis == 0 ? 1 : axis == 1 ? width : height * width; }
    __device__ bool has_previous(int pixel, int axis) const { return pixel / stride(axis) % length(axis) > 0; }
    __device__ bool has_next(int pixel, int axis) const { return pixel / stride(axis) % length(axis) < length(axis) - 1; }
};
