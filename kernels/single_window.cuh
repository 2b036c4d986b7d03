// `sum_group` of window.cuh on a `SingleTree`. Flat windows hold the very same points: a distance within
// rounding of the edge is taken again in float64.
#include "single_tree.cuh"
#include "window.cuh"

// The relative error of a squared distance near the edge is under 2^-19: an offset within 4/3 radii is
// rounded three times, and coordinates are within 2^20 radii of zero.
constexpr float EDGE_MARGIN = 0x1p-18f;

template <int D>
__device__ __forceinline__ void sum_flat_windows(const Tree& tree, const SingleTree<D>& single, const Window& window,
                                                 const double (&x)[D], const QueryGroup<D>& group, bool member,
                                                 double (&sums)[D + 1]) {
    struct alignas(16) Point {
        i64 terms[D + 1];
        float offset[D];
    };
    const float inner = float(window.sq_radius) * (1 - EDGE_MARGIN), outer = float(window.sq_radius) * (1 + EDGE_MARGIN);
    i64 own[D + 1] = {}, common[D + 1] = {};  // `common` is this lane's part of what every window holds.
    const auto add = [](i64(&totals)[D + 1], const i64* terms, int step) {
#pragma unroll
        for (int column = 0; column <= D; column++) totals[column] += terms[column * step];
    };
    const auto enters = [&](i64 node) {
        const Range<float> range = group.range_to_box(single.box(node));
        if (range.far <= inner) add(common, single.terms_of_child(node), WARP);
        return range.near <= outer && range.far > inner;
    };
    const auto visit_leaf = [&](i64 leaf) {
        Point point;
        group.load_offset(single.point(leaf), point.offset);
#pragma unroll
        for (int column = 0; column <= D; column++) point.terms[column] = single.terms_of_point(leaf)[column * WARP];
        const Range<float> range = group.range_to(point.offset, point.offset);
        if (range.far <= inner) add(common, point.terms, 1);
        u32 borderline = __ballot_sync(ALL_LANES, range.near <= outer && range.far > inner);
        if (!borderline) return;
        float to_edge = infinity();
        broadcast_each(borderline, point, [&](const Point other) {
            const float squared = squared_distance(other.offset, group.own);
            if (squared <= inner) add(own, other.terms, 1);
            to_edge = fminf(to_edge, fabsf(squared - outer));
        });
        if (!__any_sync(ALL_LANES, member && to_edge <= outer - inner)) return;
        for (; borderline; borderline &= borderline - 1) {
            const int source = __ffs(borderline) - 1;
            float offset[D];
            group.load_offset(single.point(leaf) + source - lane_of_thread(), offset);
            const float squared = squared_distance(offset, group.own);
            if (squared > inner && squared <= outer &&
                squared_distance(x, tree.leaf(leaf) + source, 0) <= window.sq_radius)
                add(own, single.terms_of_point(leaf) + source - lane_of_thread(), WARP);
        }
    };
    walk(tree, enters, visit_leaf);
#pragma unroll
    for (int column = 0; column <= D; column++) {
        const i64 total = own[column] + warp_sum(common[column]);
        if (member) sums[column] = total * (column < D ? single.coordinate : single.weight);
    }
}

// Calls `use(column, i, j)` for each i <= j, if the sums have columns for those.
template <int D, int SUMMANDS, typename Use>
__device__ __forceinline__ void for_each_product(Use use) {
    if constexpr (SUMMANDS > D) {
        int column = D;
#pragma unroll
        for (int i = 0; i < D; i++)
#pragma unroll
            for (int j = i; j < D; j++) use(column++, i, j);
    }
}

// Sums are of offsets from the query, in float32 within a leaf and in pairs of floats across leaves.
// Any summands after the coordinates are their products x_i x_j with i <= j, which ridges need.
template <int D, int SUMMANDS>
__device__ __forceinline__ void sum_smooth_windows(const Tree& tree, const SingleTree<D>& single, const Window& window,
                                                   const double (&x)[D], const QueryGroup<D>& group, bool member,
                                                   double (&sums)[SUMMANDS + 1]) {
    struct alignas(16) Point {
        float offset[D], weight;
    };
    const float sq_radius = window.sq_radius, inv_sq_bandwidth = window.inv_sq_bandwidth;
    const bool one_place = squared_distance(group.low, group.high) == 0;  // Then each lane takes its own point.
    FloatPair totals[SUMMANDS + 1] = {};
    const auto enters = [&](i64 node) { return group.range_to_box(single.box(node)).near <= sq_radius; };
    const auto visit_leaf = [&](i64 leaf) {
        Point point;
        group.load_offset(single.point(leaf), point.offset);
        point.weight = single.point(leaf)[2 * D * WARP];
        float in_leaf[SUMMANDS + 1] = {};
        const auto add = [&](const Point other, const float(&query)[D]) {
            const float squared = squared_distance(other.offset, query);
            const float weight = squared <= sq_radius ? other.weight * window.weight(squared * inv_sq_bandwidth) : 0;
#pragma unroll
            for (int axis = 0; axis < D; axis++) in_leaf[axis] += weight * (other.offset[axis] - query[axis]);
            for_each_product<D, SUMMANDS>([&](int column, int i, int j) {
                in_leaf[column] += weight * (other.offset[i] - query[i]) * (other.offset[j] - query[j]);
            });
            in_leaf[SUMMANDS] += weight;
        };
        if (one_place) {
            add(point, group.low);
        } else {
            const u32 near = __ballot_sync(ALL_LANES, group.range_to(point.offset, point.offset).near <= sq_radius);
            broadcast_each(near, point, [&](const Point other) { add(other, group.own); });
        }
#pragma unroll
        for (int column = 0; column <= SUMMANDS; column++) totals[column].add(in_leaf[column]);
    };
    walk(tree, enters, visit_leaf);
    float rounded[SUMMANDS + 1];
#pragma unroll
    for (int column = 0; column <= SUMMANDS; column++) {
        rounded[column] = totals[column].high + totals[column].low;
        if (one_place) rounded[column] = warp_sum(rounded[column]);
    }
    if (!member) return;
    sums[SUMMANDS] = rounded[SUMMANDS];
#pragma unroll
    for (int axis = 0; axis < D; axis++) sums[axis] = x[axis] * sums[SUMMANDS] + rounded[axis];
    for_each_product<D, SUMMANDS>(
        [&](int column, int i, int j) { sums[column] = x[i] * sums[j] + x[j] * rounded[i] + rounded[column]; });
}
