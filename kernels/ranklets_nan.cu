// NaN in the windows that hold a NaN. A thread for each padded pixel writes to the windows that
// its neighbors to the left and above do not, so a large missing area costs one write a window.
#include "ranklets.cuh"

template <typename T>
__global__ void ranklets_propagate_nan(const T* __restrict__ image, float* __restrict__ out, Planes planes, int half) {
    const int halo = 2 * half - 1, tall = planes.height + halo, wide = planes.width + halo;
    const i64 line = global_thread() / wide, plane = line / tall;
    if (plane >= planes.count) return;
    const int y = line % tall, x = global_thread() % wide;
    const auto is_missing = [&](int y, int x) {
        return y >= 0 && x >= 0 && isnan(planes.at(image, plane, planes.row(y - half), planes.column(x - half)));
    };
    if (!is_missing(y, x)) return;
    const int top = is_missing(y - 1, x) ? y : max(y - halo, 0), left = is_missing(y, x - 1) ? x : max(x - halo, 0);
    for (int row = top; row <= min(y, planes.height - 1); row++)
        for (int column = left; column <= min(x, planes.width - 1); column++)
            for (int orientation = 0; orientation < 3; orientation++)
                out[orientation * planes.size() + planes.index(plane, row, column)] = not_a_number();
}
