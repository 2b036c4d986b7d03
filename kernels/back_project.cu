// Look up each pixel's colour in a histogram, a thread a pixel. Values out of range get its first entry.
#include "common.cuh"

template <typename T, typename Real>
__global__ void back_project(
    const T* pixels, i64 count, int channels, const Real* low, const Real* scale, int bins,
    const float* table, float* out
) {
    const i64 pixel = global_thread();
    if (pixel >= count) return;
    int index = 0;
    bool inside = true;
    for (int channel = channels - 1; channel >= 0; channel--) {
        const Real level = (Real(pixels[pixel * channels + channel]) - low[channel]) * scale[channel];
        inside &= level >= 0 && level <= bins;
        if (inside) index = index * bins + min((int)level, bins - 1);
    }
    out[pixel] = table[inside ? 1 + index : 0];
}
