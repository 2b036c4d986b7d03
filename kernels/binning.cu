// Binning and extents of points in up to three dimensions. Sums are double, since a float stops counting at 2^24.
#include "float_pair.cuh"

// The coefficient of one of WIDTH nodes, for a point `t` steps past the first: linear, or the quadratic B-spline.
template <int WIDTH, typename Real>
__device__ __forceinline__ Real coefficient_of(int node, Real t) {
    if (WIDTH == 2) return node ? t : 1 - t;
    const Real gap = node == 1 ? t - 1 : node ? t - Real(0.5) : Real(1.5) - t;
    return node == 1 ? Real(0.75) - gap * gap : gap * gap / 2;
}

// A point's first node along an axis, and how many steps past it the point lies. False if it misses.
template <int WIDTH>
__device__ __forceinline__ bool locate(double x, const Lattice& lattice, int axis, int& node, double& t) {
    // Fused with the subtraction below, the product would give a point on a node a negative weight.
    const double position = __dmul_rn(x - lattice.origin[axis], lattice.scale[axis]);
    if (!(position >= 0 && position < lattice.shape[axis] - 1)) return false;
    node = min(int(position - (WIDTH - 2) * 0.5), lattice.shape[axis] - WIDTH), t = position - node;
    return true;
}

// The same from pairs of floats. Float64 decides only for points within rounding of the lattice's ends.
template <int WIDTH>
__device__ __forceinline__ bool locate(float x, const Lattice& lattice, int axis, int& node, float& t) {
    const float scale = lattice.scale_high[axis], last = lattice.shape[axis] - 1;
    FloatPair offset{x, -lattice.origin_low[axis]};
    offset.add(-lattice.origin_high[axis]);
    const float high = __fmul_rn(offset.high, scale);
    const float low = fmaf(offset.high, scale, -high) + offset.high * lattice.scale_low[axis] + offset.low * scale;
    const float inset = fminf(high + low, (last - high) - low);
    double unused;
    if (!(inset > 0x1p-20f) && !(inset > -0x1p-20f && locate<WIDTH>(double(x), lattice, axis, node, unused))) return false;
    const float whole = floorf(high), below = whole + floorf((high - whole) + low - (WIDTH - 2) * 0.5f);
    const float first = fminf(fmaxf(below, 0), last - (WIDTH - 1));
    node = first, t = fminf(fmaxf((high - first) + low, 0), WIDTH - 1);
    return true;
}

// The sums of a block, in shared memory.
__device__ __forceinline__ void add_atomically(double* sum, double value) { atomicAdd(sum, value); }
__device__ __forceinline__ void add_atomically(FloatPair* sum, float value) {
    u64* const word = reinterpret_cast<u64*>(sum);
    for (u64 expected = 0;;) {
        FloatPair pair{__uint_as_float(u32(expected)), __uint_as_float(expected >> 32)};
        pair.add(value);
        const u64 found = atomicCAS(word, expected, u64(__float_as_uint(pair.low)) << 32 | __float_as_uint(pair.high));
        if (found == expected) return;
        expected = found;
    }
}

// A normal float as a double, by integer instructions.
__device__ __forceinline__ double widen(double value) { return value; }
__device__ __forceinline__ double widen(float value) {
    const u32 bits = __float_as_uint(value), sign = bits & 1u << 31;
    return __longlong_as_double((u64(bits ^ sign) << 29) + (u64(1023 - 127) << 52) | u64(sign) << 32);
}

// LANES neighbouring threads take a point, and add to its WIDTH^D nodes atomically. With a thread for each
// node along the last axis, their atomics share a memory sector. A small lattice, whose nodes all threads
// would contend for, is first summed in each block's shared memory. The entry after the last node counts
// the points that miss.
template <typename T, typename Real, typename Sum, int D, int WIDTH, int LANES>
__global__ void bin_points(const T* __restrict__ points, const Real* __restrict__ weights, i64 count,
                           const __grid_constant__ Lattice lattice, double* bins) {
    Sum* const own = dynamic_shared<Sum>();
    for (int node = threadIdx.x; node < lattice.shared_nodes; node += blockDim.x) own[node] = {};
    __syncthreads();

    constexpr int CORNERS = (D > 2 ? WIDTH : 1) * (D > 1 ? WIDTH : 1) * WIDTH / LANES;
    const int own_corner = threadIdx.x % LANES;
    u32 missed = 0;
    for (i64 row = global_thread() / LANES; row < count; row += global_threads() / LANES) {
        Real t[D];
        int first[D];
        bool inside = true;
#pragma unroll
        for (int axis = 0; axis < D; axis++)
            inside &= locate<WIDTH>(Real(points[row * D + axis]), lattice, axis, first[axis], t[axis]);
        missed += !inside && !own_corner;
        if (!inside) continue;
        const Real weight = weights ? weights[row] : 1;
#pragma unroll
        for (int corner = 0; corner < CORNERS; corner++) {
            Real mass = weight;
            int node = 0, rest = corner;
#pragma unroll
            for (int axis = 0; axis < D; axis++, rest /= WIDTH) {
                const int step = LANES > 1 && axis == D - 1 ? own_corner : rest % WIDTH;
                mass *= coefficient_of<WIDTH>(step, t[axis]), node = node * lattice.shape[axis] + first[axis] + step;
            }
            if (mass == 0) continue;
            if (lattice.shared_nodes) add_atomically(own + node, mass);
            else atomicAdd(bins + node, widen(mass));
        }
    }
    missed = warp_sum(missed);
    if (missed && lane_of_thread() == 0) atomicAdd(bins + lattice.nodes, double(missed));

    __syncthreads();
    for (int node = threadIdx.x; node < lattice.shared_nodes; node += blockDim.x)
        if (const double sum = double(own[node]); sum != 0) atomicAdd(bins + node, sum);
}

// Threads stride over the flat coordinates. THREADS is 6 times a power of two, so each keeps to one axis,
// through the halving too. `ends` is (2, blocks, dimensions): each block's least, then its greatest.
template <typename T>
__global__ void extent(const T* __restrict__ points, i64 count, int dimensions, const __grid_constant__ Bounds bounds,
                       T* ends) {
    __shared__ T leasts[THREADS], mosts[THREADS];
    const int thread = threadIdx.x, axis = thread % dimensions;
    const T low = sizeof(T) == 4 ? T(__double2float_ru(bounds.low[axis])) : T(bounds.low[axis]);
    const T high = sizeof(T) == 4 ? T(__double2float_rd(bounds.high[axis])) : T(bounds.high[axis]);
    T least = infinity(), most = -infinity();
#pragma unroll 4
    for (i64 at = global_thread(); at < count * dimensions; at += global_threads()) {
        const T value = points[at];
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
