// The hash of ops/row_hash/portable.py. A thread a row.
#include "common.cuh"

constexpr u64 SIGN_BIT = 1ull << 63;

__device__ __forceinline__ u64 mix(u64 bits) {
    bits = (bits ^ bits >> 32) * MULTIPLIER;
    bits = (bits ^ bits >> 32) * MULTIPLIER;
    return bits ^ bits >> 32;
}

__global__ void hash_rows(const double* rows, i64 count, int columns, i64* hashes) {
    const i64 row = global_thread();
    if (row >= count) return;
    u64 total = 0;
    for (int column = 0; column < columns; column++) {
        const u64 bits = __double_as_longlong(rows[row * columns + column]);
        total += mix((bits == SIGN_BIT ? 0 : bits) + (column + 1) * MULTIPLIER);
    }
    hashes[row] = mix(total) & ~SIGN_BIT;
}
