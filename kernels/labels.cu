// Numbering components, before and after a prefix sum of the roots' flags. A thread takes one pixel.
#include "common.cuh"

__global__ void flag_roots(const int* roots, const bool* kept, int* flags, i64 pixels) {
    const i64 pixel = global_thread();
    if (pixel < pixels) flags[pixel] = roots[pixel] == pixel && (!kept || kept[pixel]);
}

__global__ void number_roots(const int* roots, const bool* kept, const int* running, int* labels, int* found, i64 pixels) {
    const i64 pixel = global_thread();
    if (pixel >= pixels) return;
    const int root = roots[pixel], label = !kept || kept[pixel] ? running[root] - 1 : -1;
    labels[pixel] = label;
    if (root == pixel && label >= 0) found[label] = root;
}
