// Binning and extents of points in up to three dimensions. Structs hold three axes, and
// points of fewer dimensions use the last of them. Sums are double, since a float stops counting at 2^24.
#include "common.cuh"

struct Lattice {
    double origin[3], scale[3];
    i64 shape[3];
};

struct Fences {
    double low[3], high[3];
};

// The share of one of WIDTH nodes, for a point `t` steps past the first: linear, or the quadratic B-spline.
template <int WIDTH>
__device__ double share_of(int node, double t) {
    if (WIDTH == 2) return node ? t : 1 - t;
    if (node == 1) return 0.75 - (t - 1) * (t - 1);
    const double gap = node ? t - 0.5 : 1.5 - t;
    return gap * gap / 2;
}

// A thread takes a point and adds to its WIDTH^d nodes atomically. A small lattice, whose nodes all threads
// would fight over, is first summed in each block's shared memory. The entry after the last node counts
// the points that miss.
template <typename T, int WIDTH>
__global__ void bin_points(const T* __restrict__ points, const double* __restrict__ weights, i64 count,
                           int dimensions, Lattice lattice, int shared_nodes, double* bins) {
    double* own = dynamic_shared<double>();
    for (int node = threadIdx.x; node < shared_nodes; node += blockDim.x) own[node] = 0;
    __syncthreads();

    const i64 line = lattice.shape[2], plane = lattice.shape[1] * line;
    int missed = 0;
    for (i64 row = global_thread(); row < count; row += global_threads()) {
        double upper[3] = {0, 0, 0};
        i64 first = 0;
        bool inside = true;
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            if (axis < 3 - dimensions) continue;
            const double coordinate = points[(row + 1) * dimensions + axis - 3];
            // Fused with the subtraction below, the product would give a point on a node a negative share.
            const double position = __dmul_rn(coordinate - lattice.origin[axis], lattice.scale[axis]);
            inside = inside && position >= 0 && position < lattice.shape[axis] - 1;
            const int last = (int)lattice.shape[axis] - WIDTH;
            const int below = inside ? (int)(position - (WIDTH - 2) * 0.5) : 0;
            const int node = below < last ? below : last;
            upper[axis] = position - node;
            first = first * lattice.shape[axis] + node;
        }
        if (!inside) {
            missed++;
            continue;
        }
        const double weight = weights ? weights[row] : 1;
#pragma unroll
        for (int corner = 0; corner < WIDTH * WIDTH * WIDTH; corner++) {
            const int i = corner / (WIDTH * WIDTH), j = corner / WIDTH % WIDTH, k = corner % WIDTH;
            if ((i && dimensions < 3) || (j && dimensions < 2)) break;
            double share = weight * share_of<WIDTH>(k, upper[2]);
            if (dimensions > 1) share *= share_of<WIDTH>(j, upper[1]);
            if (dimensions > 2) share *= share_of<WIDTH>(i, upper[0]);
            const i64 node = first + i * plane + j * line + k;
            if (shared_nodes) atomicAdd(own + node, share);
            else atomicAdd(bins + node, share);
        }
    }
    missed = warp_sum(missed);
    if (missed && threadIdx.x % WARP == 0) atomicAdd(bins + lattice.shape[0] * plane, (double)missed);

    __syncthreads();
    for (int node = threadIdx.x; node < shared_nodes; node += blockDim.x)
        if (own[node] != 0) atomicAdd(bins + node, own[node]);
}

// Threads stride over the flat coordinates. THREADS is 6 times a power of two, so each keeps to one axis,
// through the halving too. `ends` is (2, blocks, dimensions): each block's least, then its greatest.
template <typename T, int THREADS>
__global__ void extent(const T* __restrict__ points, i64 count, int dimensions, Fences fences, double* ends) {
    __shared__ double leasts[THREADS], mosts[THREADS];
    const int thread = threadIdx.x, axis = 3 - dimensions + thread % dimensions;
    const double low = axis == 0 ? fences.low[0] : axis == 1 ? fences.low[1] : fences.low[2];
    const double high = axis == 0 ? fences.high[0] : axis == 1 ? fences.high[1] : fences.high[2];
    double least = infinity(), most = -infinity();
#pragma unroll 4
    for (i64 at = global_thread(); at < count * dimensions; at += global_threads()) {
        const double value = points[at];
        if (value >= low && value <= high) least = fmin(least, value), most = fmax(most, value);
    }
    for (int half = THREADS / 2; half >= 6; half /= 2) {
        if (thread >= half && thread < 2 * half) leasts[thread] = least, mosts[thread] = most;
        __syncthreads();
        if (thread < half) least = fmin(least, leasts[thread + half]), most = fmax(most, mosts[thread + half]);
    }
    if (thread < 6) leasts[thread] = least, mosts[thread] = most;
    __syncthreads();
    if (thread >= dimensions) return;
    for (int other = thread; other < 6; other += dimensions)
        least = fmin(least, leasts[other]), most = fmax(most, mosts[other]);
    ends[blockIdx.x * dimensions + thread] = least;
    ends[(gridDim.x + blockIdx.x) * dimensions + thread] = most;
}
