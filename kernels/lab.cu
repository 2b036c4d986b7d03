// From sRGB to 8-bit Lab, by two steps of a table and a matrix. A thread takes one pixel.
#include "common.cuh"

__global__ void convert_to_lab(const short* rgb, const int* linear, const int* root, short* lab, LabMatrices steps, i64 pixels) {
    const i64 pixel = global_thread();
    if (pixel >= pixels) return;
    int color[3] = {rgb[pixel], rgb[pixels + pixel], rgb[2 * pixels + pixel]};
#pragma unroll
    for (int step = 0; step < 2; step++) {
        const int* table = step ? root : linear;
        const int a = table[color[0]], b = table[color[1]], c = table[color[2]];
#pragma unroll
        for (int k = 0; k < 3; k++) {
            const int* row = steps.matrices[step][k];
            color[k] = (a * row[0] + b * row[1] + c * row[2] + row[3]) >> steps.shifts[step];
        }
    }
#pragma unroll
    for (int k = 0; k < 3; k++) lab[k * pixels + pixel] = color[k] / LAB_GAIN;
}
