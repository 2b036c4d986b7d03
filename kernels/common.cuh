// What every kernel may use. NVRTC has no standard headers, so the few needed names are here.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

__device__ __forceinline__ float infinity() { return __int_as_float(0x7f800000); }
__device__ __forceinline__ float not_a_number() { return __int_as_float(0x7fc00000); }

// The block's dynamic shared memory, aligned to 16 bytes.
template <typename T>
__device__ __forceinline__ T* dynamic_shared() {
    extern __shared__ __align__(16) unsigned char shared_bytes[];
    return reinterpret_cast<T*>(shared_bytes);
}

__device__ __forceinline__ i64 global_thread() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ __forceinline__ i64 global_threads() { return (i64)gridDim.x * blockDim.x; }

// Every lane gets the sum. The whole warp must call it.
template <typename T>
__device__ __forceinline__ T warp_sum(T value) {
    for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// In the order of MODES in ops/borders.py.
enum Border { REFLECT, MIRROR, NEAREST, WRAP, CONSTANT };

// Which of `length` elements stands at a position. Outside, CONSTANT gives -1.
template <typename Index>
__device__ __forceinline__ Index source_index(Index position, Index length, int mode) {
    if (position >= 0 && position < length) return position;
    if (mode == CONSTANT) return -1;
    if (mode == NEAREST || length == 1) return position < 0 ? 0 : length - 1;
    const Index repeated = mode == REFLECT;
    const Index period = mode == WRAP ? length : 2 * (length - 1 + repeated);
    Index phase = position % period;
    if (phase < 0) phase += period;
    return phase < length ? phase : period - repeated - phase;
}
