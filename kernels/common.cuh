// What every kernel may use. NVRTC has no standard headers, so the few needed names are here.
// Constants, enums and structs that no file here defines come from the `Module` in the op's cuda.py.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

constexpr u32 ALL_LANES = 0xffffffffu;

__device__ __forceinline__ float infinity() { return __int_as_float(0x7f800000); }
__device__ __forceinline__ float not_a_number() { return __int_as_float(0x7fc00000); }

// The block's dynamic shared memory, aligned to 16 bytes.
template <typename T>
__device__ __forceinline__ T* dynamic_shared() {
    extern __shared__ __align__(16) unsigned char shared_bytes[];
    return reinterpret_cast<T*>(shared_bytes);
}

__device__ __forceinline__ i64 global_thread(int first_block = 0) { return i64(first_block + blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ __forceinline__ i64 global_threads() { return (i64)gridDim.x * blockDim.x; }

// Every lane gets the sum. The whole warp must call it.
template <typename T>
__device__ __forceinline__ T warp_sum(T value) {
    for (int step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// One instruction from sm_80 on.
__device__ __forceinline__ u32 warp_sum(u32 value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    return warp_sum<u32>(value);
#else
    return __reduce_add_sync(ALL_LANES, value);
#endif
}

template <typename T>
__device__ __forceinline__ T warp_min(T value) {
    for (int step = WARP / 2; step; step /= 2) value = min(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

template <typename T>
__device__ __forceinline__ T warp_max(T value) {
    return -warp_min(-value);
}

__device__ __forceinline__ int lane_of_thread() { return threadIdx.x % WARP; }

// The address `steps × stride` bytes on in global memory, as one instruction. Left to itself, the compiler
// folds the pointer's own origin into each such address, and spends ten.
template <typename T>
__device__ __forceinline__ T* strided(T* pointer, u32 steps, u32 stride) {
#ifdef __CUDA_ARCH__
    T* result;
    asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(result) : "r"(steps), "r"(stride), "l"(pointer));
    __builtin_assume(__isGlobal(result));
    return result;
#else
    return (T*)((char*)pointer + u64(steps) * stride);
#endif
}
