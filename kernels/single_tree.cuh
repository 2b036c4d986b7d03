// The tree without float64: `SingleTree` of ops/spatial_index/cuda.py. Distances are taken in float32 about a centre
// among the queries, and sums are 64-bit integers, which add up exactly in any order.
#include "float_pair.cuh"
#include "tree.cuh"

// Each getter points at this lane's entry, and rows are WARP apart.
template <int D>
struct SingleTree : Quanta {
    const float *points, *boxes;
    const i64 *point_terms, *node_terms;

    // Rows of high parts, of low parts, and the weight.
    __device__ const float* point(i64 leaf) const { return points + leaf * (2 * D + 1) * WARP + lane_of_thread(); }
    // Rows of least coordinates, then of greatest, rounded outward.
    __device__ const float* box(i64 node) const { return boxes + node * 2 * D * WARP + lane_of_thread(); }
    // Rows of weight × coordinate, then the weight, in quanta.
    __device__ const i64* terms_of_point(i64 leaf) const { return point_terms + leaf * (D + 1) * WARP + lane_of_thread(); }
    __device__ const i64* terms_of_child(i64 node) const { return node_terms + node * (D + 1) * WARP + lane_of_thread(); }
};

// In the order of `SingleTree.arguments`.
#define SINGLE_TREE_PARAMETERS \
    const float *single_points, const float *single_boxes, const i64 *point_terms, const i64 *node_terms, Quanta quanta
#define SINGLE_TREE {quanta, single_points, single_boxes, point_terms, node_terms}

template <int D>
__device__ __forceinline__ float squared_distance(const float (&first)[D], const float (&second)[D]) {
    float squared = 0;
#pragma unroll
    for (int axis = 0; axis < D; axis++) squared = fmaf(first[axis] - second[axis], first[axis] - second[axis], squared);
    return squared;
}

// Queries that walk together, a lane each. Coordinates are offsets from `center`.
template <int D>
struct QueryGroup {
    float center[D], own[D], low[D], high[D];

    // The centre is the leader's place, and the box holds just the leader.
    __device__ __forceinline__ QueryGroup(const double (&x)[D], int leader) {
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            center[axis] = __shfl_sync(ALL_LANES, fminf(fmaxf(float(x[axis]), -MAX_PAIR), MAX_PAIR), leader);
            own[axis] = fminf(fmaxf(float(x[axis] - center[axis]), -MAX_PAIR), MAX_PAIR);
            low[axis] = high[axis] = __shfl_sync(ALL_LANES, own[axis], leader);
        }
    }

    __device__ __forceinline__ void enclose(bool member) {
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            low[axis] = warp_min(member ? own[axis] : infinity());
            high[axis] = warp_max(member ? own[axis] : -infinity());
        }
    }

    __device__ __forceinline__ void load_offset(const float* point, float (&offset)[D]) const {
#pragma unroll
        for (int axis = 0; axis < D; axis++) offset[axis] = (point[axis * WARP] - center[axis]) + point[(D + axis) * WARP];
    }

    __device__ __forceinline__ Range<float> range_to(const float (&other_low)[D], const float (&other_high)[D]) const {
        Range<float> range = {0, 0};
#pragma unroll
        for (int axis = 0; axis < D; axis++) {
            const float inner = fmaxf(fmaxf(other_low[axis] - high[axis], low[axis] - other_high[axis]), 0);
            const float outer = fmaxf(other_high[axis] - low[axis], high[axis] - other_low[axis]);
            range.near += inner * inner, range.far += outer * outer;
        }
        return range;
    }

    __device__ __forceinline__ Range<float> range_to_box(const float* box) const {
        float other_low[D], other_high[D];
#pragma unroll
        for (int axis = 0; axis < D; axis++)
            other_low[axis] = box[axis * WARP] - center[axis], other_high[axis] = box[(D + axis) * WARP] - center[axis];
        return range_to(other_low, other_high);
    }
};

// Puts the chosen lanes' items side by side in the warp's part of shared memory, and calls `visit` on each in
// every lane. The whole warp must call it.
template <typename Item, typename Visit>
__device__ __forceinline__ void broadcast_each(u32 chosen, const Item& item, Visit visit) {
    __shared__ Item items[BLOCK / WARP][WARP];
    Item* const staged = items[threadIdx.x / WARP];
    if (chosen >> lane_of_thread() & 1) staged[__popc(chosen & (1u << lane_of_thread()) - 1)] = item;
    __syncwarp();
    const int count = __popc(chosen);
#pragma unroll 4
    for (int i = 0; i < count; i++) visit(staged[i]);
    __syncwarp();
}
