// What lies beyond an image's edge. The twin of `source_index` in ops/borders.py.
#include "common.cuh"

// Which of `length` elements stands at a position. Outside, CONSTANT gives -1.
template <typename Index>
__device__ __forceinline__ Index source_index(Index position, Index length, int mode) {
    if (position >= 0 && position < length) return position;
    if (mode == CONSTANT) return -1;
    if (mode == NEAREST || length == 1) return position < 0 ? 0 : length - 1;
    const Index repeated = mode == REFLECT;
    const Index period = mode == WRAP ? length : 2 * (length - 1 + repeated);
    Index phase = position < 0 ? position + period : position < period ? position : position - period;
    if (phase < 0 || phase >= period) {  // Rare, and the division is slow.
        phase %= period;
        if (phase < 0) phase += period;
    }
    return phase < length ? phase : period - repeated - phase;
}
