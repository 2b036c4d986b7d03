// CUDA's built-in arithmetic.

#define UNARY(name)                                                \
    inline float name##f(float x) { return __builtin_##name##f(x); } \
    inline float name(float x) { return __builtin_##name##f(x); }    \
    inline double name(double x) { return __builtin_##name(x); }
UNARY(sqrt) UNARY(cbrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p) UNARY(fabs)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(round) UNARY(trunc) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin)
UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
#undef UNARY

#define BINARY(name)                                                           \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
BINARY(fmin) BINARY(fmax) BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(copysign)
#undef BINARY

template <typename A, typename B>
auto min(A a, B b) { return b < a || a != a ? b + A(0) : a + B(0); }
template <typename A, typename B>
auto max(A a, B b) { return b > a || a != a ? b + A(0) : a + B(0); }
template <typename T>
auto abs(T x) { return x < 0 ? -x : +x; }
template <typename T>
bool isnan(T x) { return x != x; }
template <typename T>
bool isinf(T x) { return __builtin_isinf(x); }
template <typename T>
bool isfinite(T x) { return __builtin_isfinite(x); }
template <typename T>
T __ldg(const T* address) { return *address; }

inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
template <typename T> inline T unfused(T x) { volatile T rounded = x; return rounded; }
inline float __fadd_rn(float a, float b) { return unfused(a + b); }
inline float __fmul_rn(float a, float b) { return unfused(a * b); }
inline double __dadd_rn(double a, double b) { return unfused(a + b); }
inline double __dmul_rn(double a, double b) { return unfused(a * b); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __float2int_rn(float x) { return (int)rintf(x); }
inline int __float2int_rd(float x) { return (int)floorf(x); }
inline int __double2int_rn(double x) { return (int)rint(x); }
inline int __double2int_rd(double x) { return (int)floor(x); }
inline long long __float2ll_rn(float x) { return (long long)rintf(x); }
inline long long __double2ll_rn(double x) { return (long long)rint(x); }

inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

inline double __drcp_rn(double x) { return 1 / x; }
inline float __double2float_rd(double x) { return float(x) > x ? __builtin_nextafterf(x, -__builtin_inff()) : float(x); }
inline float __double2float_ru(double x) { return -__double2float_rd(-x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) << (shift < 32 ? shift : 32) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> (shift & 31);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
    return result;
}
inline unsigned __vabsdiffu4(unsigned a, unsigned b) {
    unsigned result = 0;
    for (int bit = 0; bit < 32; bit += 8) result |= (unsigned)abs(int(a >> bit & 255) - int(b >> bit & 255)) << bit;
    return result;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
    for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 255) * (b >> bit & 255);
    return sum;
}
inline int __dp4a(int a, int b, int sum) {
    for (int bit = 0; bit < 32; bit += 8) sum += (signed char)(a >> bit) * (signed char)(b >> bit);
    return sum;
}
