// The sine of a multiple of pi, which on the device needs no local memory for its range reduction.

inline double sinpi(double x) { return __builtin_sin(3.14159265358979323846 * x); }
inline float sinpif(float x) { return sinpi(x); }
