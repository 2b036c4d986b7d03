// 48 bits of precision from two floats (Dekker 1971), since most cards run float64 at 1/32 to 1/64 of the rate.
#include "common.cuh"

struct alignas(8) FloatPair {
    float high, low;

    // Knuth's two-sum: `low` collects what `high` rounds away.
    __device__ __forceinline__ void add(float value) {
        const float sum = __fadd_rn(high, value), taken = sum - high;
        low += (high - (sum - taken)) + (value - taken);
        high = sum;
    }

    __device__ __forceinline__ void add_product(float a, float b) {
        const float rounded = __fmul_rn(a, b);
        add(rounded);
        low += fmaf(a, b, -rounded);
    }

    __device__ __forceinline__ explicit operator double() const { return double(high) + double(low); }
};

// Differences of such values can be squared and added without overflow.
constexpr float MAX_PAIR = 1e18f;

// Values beyond MAX_PAIR become that.
__device__ __forceinline__ FloatPair split_double(double value) {
    const float high = value;
    return fabsf(high) < MAX_PAIR ? FloatPair{high, float(value - high)} : FloatPair{copysignf(MAX_PAIR, high), 0};
}
