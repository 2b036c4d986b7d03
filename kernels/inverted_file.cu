// The k nearest points of an inverted file to each query, as ops/inverted_file describes. A warp a query.
//
// A lane measures one point of each block, and holds one of the best points so far, in order of distance.
#include "common.cuh"

__device__ __forceinline__ float square(float x) { return __fmul_rn(x, x); }
__device__ __forceinline__ double square(double x) { return __dmul_rn(x, x); }
__device__ __forceinline__ float add(float x, float y) { return __fadd_rn(x, y); }
__device__ __forceinline__ double add(double x, double y) { return __dadd_rn(x, y); }

// The squared distance to this lane's point, unfused and in the CPU's order so that ties fall alike.
template <typename T>
__device__ __forceinline__ T measure_block(const T* __restrict__ blocks, int block, const T* __restrict__ x,
                                           int axes, int curvature) {
    const T* point = blocks + (i64)block * axes * WARP + lane_of_thread();
    T squared = square(point[(axes - 1) * WARP] - x[axes - 1]);
    if (curvature < 0) squared = -squared;
#pragma unroll 8
    for (int axis = 0; axis < axes - 1; axis++) squared = add(squared, square(point[axis * WARP] - x[axis]));
    return squared;
}

// `gaps` are this lane's own, a warp apart. Returns the first of the nearest lists, and its gap in `gap`.
template <typename T>
__device__ __forceinline__ int pop_nearest_list(T* gaps, int lists, T& gap) {
    T least = infinity();
    int nearest = lists;
    for (int list = lane_of_thread(); list < lists; list += WARP)
        if (gaps[list] < least) least = gaps[list], nearest = list;
    gap = warp_min(least);
    nearest = warp_min(least == gap ? nearest : lists);
    if (nearest % WARP == lane_of_thread() && nearest < lists) gaps[nearest] = infinity();
    return nearest;
}

// `visits` orders the queries. It, and with one list `order`, `starts` and `centroids`, may be null.
template <typename T>
__global__ void search(const T* __restrict__ queries, const i64* visits, i64 count, const T* __restrict__ blocks,
                       const i64* order, const i64* starts, const T* __restrict__ centroids, int points, int lists,
                       int axes, int curvature, int k, int max_candidates, i64* found, T* distances) {
    const i64 visit = global_thread() / WARP;
    if (visit >= count) return;
    const i64 query = visits ? visits[visit] : visit;
    const T* x = queries + query * axes;
    const int lane = lane_of_thread(), centroid_blocks = (lists + WARP - 1) / WARP;
    T* gaps = dynamic_shared<T>() + threadIdx.x / WARP * centroid_blocks * WARP;
    for (int block = 0; centroids && block < centroid_blocks; block++)
        gaps[block * WARP + lane] = measure_block(centroids, block, x, axes, curvature);

    T best = infinity(), limit = infinity(), own_gap = 0;
    int best_point = 0;
    for (int probe = 0, seen = 0; probe < lists && seen < max_candidates; probe++) {
        int low = 0, high = points;
        if (centroids) {
            T gap;
            const int nearest = pop_nearest_list(gaps, lists, gap);
            if (!probe) own_gap = gap;
            // A point is nearer to its own centroid than to the query's, so this bounds its distance.
            const bool is_beyond = curvature >= 0 && (BOUND_SLACK * sqrt(gap) - sqrt(own_gap)) / 2 > sqrt(limit);
            if (is_beyond || nearest == lists) break;
            low = starts[nearest], high = starts[nearest + 1];
        }
        for (int block = low / WARP; block * WARP < high; block++) {
            const int place = block * WARP + lane;
            const T squared = measure_block(blocks, block, x, axes, curvature);
            bool is_near = squared <= limit && place >= low && place < high;
            const int own_point = is_near && order ? (int)order[place] : place;
            while (u32 near = __ballot_sync(ALL_LANES, is_near)) {
                if (k <= FEW_NEIGHBORS)
                    near &= __ballot_sync(ALL_LANES, squared == warp_min(is_near ? squared : T(infinity())));
                const int source = __ffs(near) - 1;
                const T distance = __shfl_sync(ALL_LANES, squared, source);
                const int point = __shfl_sync(ALL_LANES, own_point, source);
                const bool stays = best < distance || (best == distance && best_point < point);
                const int rank = __popc(__ballot_sync(ALL_LANES, stays));
                const T below = __shfl_up_sync(ALL_LANES, best, 1);
                const int point_below = __shfl_up_sync(ALL_LANES, best_point, 1);
                if (!stays) best = lane == rank ? distance : below, best_point = lane == rank ? point : point_below;
                limit = __shfl_sync(ALL_LANES, best, k - 1);
                is_near = is_near && lane != source && squared <= limit;
            }
        }
        seen += high - low;
    }
    if (lane < k) found[query * k + lane] = best_point, distances[query * k + lane] = max(best, T(0));
}
