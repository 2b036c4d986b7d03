// CUDA's keywords and vector types in plain C++, and the entry point through which a kernel is called.
#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __constant__ const
// The module has no other writable data, so its .bss is the static shared memory.
#define __shared__ static

constexpr int warpSize = 32;

#define VECTORS(name, T)                                                                   \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                     \
    struct alignas(4 * sizeof(T) > 16 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };     \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                             \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uchar, unsigned char)
VECTORS(short, short)
VECTORS(ushort, unsigned short)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(float, float)
VECTORS(double, double)
#undef VECTORS

namespace emulator {

// A parameter as (kind, bytes): f float, i integer, s struct. For a pointer, the pointee's, in capitals.
template <typename T>
struct Parameter {
    static constexpr int kind() {
        if constexpr (__is_class(T)) return 's';
        else if constexpr (__is_enum(T)) return 'i';
        else return T(0.5) != T(0) && T(0.5) != T(1) ? 'f' : 'i';
    }
    static constexpr int bytes = sizeof(T);
};
template <typename T>
struct Parameter<T*> {
    static constexpr int kind() { return Parameter<T>::kind() - 'a' + 'A'; }
    static constexpr int bytes = sizeof(T);
};
template <> struct Parameter<void*> : Parameter<uint3*> {};
template <> struct Parameter<const void*> : Parameter<uint3*> {};

template <typename... Parameters>
__attribute__((no_sanitize("thread"))) int describe(void (*)(Parameters...), int* out) {
    ((*out++ = Parameter<Parameters>::kind(), *out++ = Parameter<Parameters>::bytes), ...);
    return sizeof...(Parameters);
}

template <typename T>
__attribute__((no_sanitize("thread"), noinline)) T next(void**& values) {
    return *static_cast<T*>(*values++);
}

template <typename... Parameters>
struct Call {
    Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
};

// Braces evaluate the arguments from left to right.
template <typename... Parameters>
void call(void (*kernel)(Parameters...), void** values) {
    Call<Parameters...>{kernel, next<Parameters>(values)...};
}

}  // namespace emulator

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

#define ENTRY(...)                                                                                        \
    extern "C" __attribute__((visibility("default"))) void run(void** values) {                           \
        emulator::call(__VA_ARGS__, values);                                                              \
    }                                                                                                     \
    extern "C" __attribute__((visibility("default"), no_sanitize("thread"))) int describe(int* out, char** layout) { \
        layout[0] = __ehdr_start, layout[1] = __bss_start, layout[2] = _end;                              \
        return emulator::describe(__VA_ARGS__, out);                                                      \
    }
