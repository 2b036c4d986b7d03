// What the ranklet kernels share. A window has side 2h, and its sums of signs run over 4h⁴ pairs.
#include "borders.cuh"

enum Orientation { VERTICAL, HORIZONTAL, DIAGONAL };

struct Planes : PlanesShape {
    __device__ i64 size() const { return (i64)count * height * width; }
    __device__ i64 index(i64 plane, int y, int x) const { return (plane * height + y) * width + x; }
    __device__ int row(int y) const { return source_index(y, height, mode); }
    __device__ int column(int x) const { return source_index(x, width, mode); }

    // The pixel at a `row` and a `column`, either of which may be the constant border's.
    template <typename T>
    __device__ T at(const T* image, i64 plane, int row, int column) const {
        return row < 0 || column < 0 ? T(0) : image[index(plane, row, column)];
    }
};

// Signed integers in the order of the values. Floats compare by their bits, as the card flushes denormals.
template <typename T>
__device__ __forceinline__ int to_ordered_key(T value) { return value; }
__device__ __forceinline__ int to_ordered_key(u32 value) { return value ^ 0x80000000u; }
__device__ __forceinline__ i64 to_ordered_key(i64 value) { return value; }
__device__ __forceinline__ i64 to_ordered_key(u64 value) { return value ^ 1ull << 63; }
__device__ __forceinline__ int to_ordered_key(float value) {
    const int bits = __float_as_int(value);
    return bits < 0 ? -(bits & 0x7fffffff) : bits;
}
__device__ __forceinline__ i64 to_ordered_key(double value) {
    const i64 bits = __double_as_longlong(value);
    return bits < 0 ? -(bits & 0x7fffffffffffffffll) : bits;
}

template <typename Sum>
__device__ __forceinline__ float as_ranklet(Sum signs, int half) {
    return __fdiv_rn((float)signs, (float)(4ll * half * half * half * half));
}
