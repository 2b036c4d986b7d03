// The kernel profiles of ops/profiles.py, as functions of a squared distance in bandwidths.

// -log of the Gaussian or the exponential profile.
template <typename T>
__device__ __forceinline__ T decay_exponent(T squared, int profile) {
    return profile == GAUSSIAN ? T(0.5) * squared : sqrt(squared);
}

// (1 - r^2)^p, for the profiles from EPANECHNIKOV to LAST.
template <Profile LAST, typename T>
__device__ __forceinline__ T polynomial_profile(T squared, int profile) {
    const T base = fmax(1 - squared, T(0));
    if (profile == EPANECHNIKOV) return base;
    return LAST == BIWEIGHT || profile == BIWEIGHT ? base * base : base * base * base;
}

// Any profile that ends at 1.
template <typename T>
__device__ __forceinline__ T compact_profile(T squared, int profile) {
    if (squared > 1) return 0;
    if (profile == TRIANGULAR) return 1 - sqrt(squared);
    if (profile == COSINE) return sizeof(T) == 4 ? T(sinpif((1 - sqrt(squared)) / 2)) : T(sinpi((1. - sqrt(squared)) / 2));
    return profile == UNIFORM ? 1 : polynomial_profile<TRIWEIGHT>(squared, profile);
}
