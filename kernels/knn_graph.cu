// The climb on a graph of neighbors and the saddles between basins, as ops/knn_graph/portable.py defines them.
#include "common.cuh"

// A thread a point. Paths are a few steps long, so each thread follows its own to the end.
__global__ void climb(const float* heights, const i64* neighbors, const i64* reaches, int count, int links,
                      i64* peaks, i64* steps) {
    const i64 start = global_thread();
    if (start >= count) return;
    i64 point = start, taken = 0;
    for (int link = 0; link < reaches[point]; link++) {
        const i64 other = neighbors[point * links + link];
        if (heights[other] > heights[point] || (heights[other] == heights[point] && other < point))
            point = other, taken++, link = -1;
    }
    peaks[start] = point, steps[start] = taken;
}

// A warp a point, and a lane a link. The warp counts the shared neighbors of one link at a time.
__global__ void measure_saddles(const i64* basins, const i64* neighbors, const float* distances,
                                const float* heights, const float* radii, int count, int links, int k,
                                float dimension, float usual_overlap, float* saddles) {
    const i64 point = global_thread() / WARP;
    const int lane = lane_of_thread();
    if (point >= count) return;
    const int other = lane < links ? neighbors[point * links + lane] : point;
    const bool crosses = basins[other] != basins[point];
    int shared = 0;
    for (u32 left = __ballot_sync(ALL_LANES, crosses); left; left &= left - 1) {
        const int link = __ffs(left) - 1;
        const i64 end = __shfl_sync(ALL_LANES, other, link);
        const int theirs = lane <= k ? neighbors[end * links + lane] : -1;
        bool is_shared = false;
        for (int rank = 0; rank <= k; rank++) is_shared |= theirs == neighbors[point * links + rank];
        const int total = __popc(__ballot_sync(ALL_LANES, is_shared));
        if (lane == link) shared = total;
    }
    if (lane >= links) return;
    const float long_link = LONG_LINK * fminf(radii[point], radii[other]);
    const float excess = logf(fmaxf(distances[point * links + lane], long_link)) - logf(long_link);
    const float saddle = fminf(heights[point], heights[other]) - dimension * excess +
                         OVERLAP_POWER * logf(float(shared + 1) / usual_overlap);
    saddles[point * links + lane] = crosses ? saddle : -infinity();
}
