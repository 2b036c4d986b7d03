// Arithmetic that rounds as it does on every other device.
#include "common.cuh"

// Never fused with an add.
__device__ __forceinline__ float product(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double product(double a, double b) { return __dmul_rn(a, b); }

// To an integer type, the nearest value, with ties to even.
template <typename Out, typename T>
__device__ __forceinline__ Out rounded(T value) {
    constexpr bool whole = Out(0.5) == Out(0);
    return Out(whole ? rint(value) : value);
}
