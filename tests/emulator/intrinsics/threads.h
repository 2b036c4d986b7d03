// Barriers, warp calls and atomics.

inline void __syncthreads() { block_barrier(0); }
inline int __syncthreads_count(int vote) { return block_barrier(vote); }
inline int __syncthreads_or(int vote) { return block_barrier(vote) != 0; }
inline int __syncthreads_and(int vote) { return block_barrier(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { warp_barrier(mask); }
inline void __threadfence() {}
inline void __threadfence_block() {}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
    unsigned long long bits = 0, all[32];
    __builtin_memcpy(&bits, &value, sizeof value);
    warp_exchange(mask, bits, all);
    __builtin_memcpy(&value, &all[lane_index() / width * width + (lane & (width - 1))], sizeof value);
    return value;
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const int lane = lane_index() % width;
    return __shfl_sync(mask, value, lane >= (int)delta ? lane - delta : lane, width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const int lane = lane_index() % width;
    return __shfl_sync(mask, value, lane + (int)delta < width ? lane + delta : lane, width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
    const int lane = lane_index(), other = lane ^ flip;
    return __shfl_sync(mask, value, other / width > lane / width ? lane : other);
}

inline unsigned __reduce_add_sync(unsigned mask, unsigned value) {
    unsigned long long all[32];
    unsigned sum = 0;
    for (unsigned lanes = warp_exchange(mask, value, all); lanes; lanes &= lanes - 1) sum += all[__builtin_ctz(lanes)];
    return sum;
}

inline unsigned lanes_offering(unsigned mask, unsigned long long offered, unsigned long long wanted) {
    unsigned long long all[32];
    unsigned lanes = warp_exchange(mask, offered, all);
    for (int lane = 0; lane < 32; lane++)
        if (all[lane] != wanted) lanes &= ~(1u << lane);
    return lanes;
}
inline unsigned __ballot_sync(unsigned mask, int vote) { return lanes_offering(mask, vote != 0, 1); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline unsigned __match_any_sync(unsigned mask, long long value) { return lanes_offering(mask, value, value); }

// NVRTC refuses the types that the device has no atomic for.
#define ATOMIC(name, update)                  \
    template <typename T, typename U>         \
    T name(T* address, U operand) {           \
        set_atomic(true);                     \
        const T old = *address, value = operand; \
        *address = update;                    \
        set_atomic(false);                    \
        return old;                           \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicExch, value)
#undef ATOMIC

template <typename T, typename U, typename V>
T atomicCAS(T* address, U expected, V value) {
    set_atomic(true);
    const T old = *address;
    if (old == T(expected)) *address = value;
    set_atomic(false);
    return old;
}
