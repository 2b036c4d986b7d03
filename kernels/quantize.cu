// From bands of floats to small integers. A thread takes one pixel, in every band.
#include "common.cuh"

template <typename T>
__global__ void quantize_bands(const T* planes, const T* bands, short* quantized, i64 pixels, int rows, int columns) {
    const i64 pixel = global_thread();
    if (pixel >= pixels) return;
    for (int row = 0; row < rows; row++, bands += columns) {
        const T value = planes[int(bands[CHANNEL]) * pixels + pixel];
        T length = 0;
        for (int k = RANGES; k < columns; k += 2)
            if (value > bands[k]) length += min(value, bands[k + 1]) - bands[k];
        quantized[row * pixels + pixel] = int(rint(min(length / bands[STEP], T(MAX_VALUE))));
    }
}
