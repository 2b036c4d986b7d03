// The least squared radius about each query that holds a given weight, exactly. A query a lane.
//
// One walk over the tree's boxes brackets the radii of a group of neighbouring queries. Up to two more narrow
// each query's bracket to one bin of a histogram of float32 distances. The last takes the few distances left
// in float64, and selects among them. `bisect_radii` serves the queries for which that is not enough.
#include "single_tree.cuh"
#include "window.cuh"

constexpr int USUAL_WALKS = 4, MAX_WALKS = 10;
constexpr int BOX_BINS = 512, BOX_BIN_SHIFT = 18;  // 32 bins to an octave of squared distance.
constexpr float MAX_SQUARED = 1e30f;               // Well short of the distance to a clamped coordinate.

// `Count` is a weight in quanta.
template <int D, typename Count>
struct RadiusSearch {
    struct alignas(16) Candidate {
        i64 bits;  // Of a squared distance, which are in the same order.
        Count weight;
    };
    static constexpr int BINS = BYTES_PER_QUERY / sizeof(Count), CANDIDATES = BYTES_PER_QUERY / sizeof(Candidate);
    static_assert(2 * BOX_BINS * sizeof(Count) <= WARP * BYTES_PER_QUERY);

    const Tree& tree;
    const SingleTree<D>& single;
    QueryGroup<D>& group;
    Count wanted;
    float reach;      // Bounds the length of the group's offsets.
    float low, high;  // This lane's bracket.

    template <typename T>
    __device__ T* scratch() const {
        return reinterpret_cast<T*>(dynamic_shared<u8>() + threadIdx.x / WARP * WARP * BYTES_PER_QUERY);
    }

    // Twice the most that rounding can move a squared distance of up to `squared`.
    __device__ __forceinline__ float margin(float squared) const {
        const float origin[D] = {}, radius = sqrtf(squared);
        const float slip = 0x1p-22f * (radius + 2 * reach) + 0x1p-46f * sqrtf(squared_distance(group.center, origin));
        return 2 * (slip * (2 * radius + slip) + 0x1p-20f * squared + 1e-36f);
    }

    // A squared radius about the group's box that is enough, from the children along one descent toward it.
    __device__ __forceinline__ float upper_bound() const {
        float bound = infinity();
        for (i64 node = tree.root;;) {
            const Range<float> range = group.range_to_box(single.box(node));
            const Count weight = single.terms_of_child(node)[D * WARP];
            Count within = 0;
#pragma unroll 4
            for (int other = 0; other < WARP; other++) {
                const Count others = __shfl_sync(ALL_LANES, weight, other);
                if (__shfl_sync(ALL_LANES, range.far, other) <= range.far) within += others;
            }
            bound = fminf(bound, warp_min(within >= wanted ? range.far : infinity()));
            const float gap = weight >= wanted ? range.near : infinity(), least = warp_min(gap);
            if (tree.firsts[node] < 0 || least == infinity()) return bound;
            node = tree.firsts[node] + __ffs(__ballot_sync(ALL_LANES, gap == least)) - 1;
        }
    }

    // The first bin at which a histogram's running total reaches the wanted weight, or BOX_BINS.
    __device__ __forceinline__ int quantile_bin(const Count* histogram) const {
        constexpr int OWN = BOX_BINS / WARP;
        const Count* const own = histogram + lane_of_thread() * OWN;
        Count total = 0;
        for (int bin = 0; bin < OWN; bin++) total += own[bin];
        Count running = total;
        for (int step = 1; step < WARP; step *= 2) {
            const Count before = __shfl_up_sync(ALL_LANES, running, step);
            if (lane_of_thread() >= step) running += before;
        }
        running -= total;
        int short_bins = 0;
        for (int bin = 0; bin < OWN; bin++) short_bins += (running += own[bin]) < wanted;
        return warp_sum(u32(short_bins));
    }

    // The radius lies between those that would hold enough if each leaf's points were all at its nearest, and
    // all at its farthest. Bins follow the bits of a float, down from `bound`.
    __device__ __forceinline__ void bracket_by_leaves(float bound) {
        Count *const nearest = scratch<Count>(), *const farthest = nearest + BOX_BINS;
        const int first_bin = max((__float_as_int(bound) >> BOX_BIN_SHIFT) - (BOX_BINS - 1), 0);
        const auto bin_of = [&](float squared) { return max((__float_as_int(squared) >> BOX_BIN_SHIFT) - first_bin, 0); };
        const auto start_of = [&](int bin) { return bin ? __int_as_float(first_bin + bin << BOX_BIN_SHIFT) : 0.f; };
        __syncwarp();
        for (int bin = lane_of_thread(); bin < 2 * BOX_BINS; bin += WARP) nearest[bin] = 0;
        __syncwarp();
        const auto enters = [&](i64 node) {
            const Range<float> range = group.range_to_box(single.box(node));
            if (tree.firsts[node] >= 0) return range.near <= bound;
            const Count weight = single.terms_of_child(node)[D * WARP];
            if (range.near <= bound) atomicAdd(nearest + bin_of(range.near), weight);
            if (range.far <= bound) atomicAdd(farthest + bin_of(range.far), weight);
            return false;
        };
        walk(tree, enters, [](i64) {});
        __syncwarp();
        high = fminf(start_of(quantile_bin(farthest) + 1), bound), low = fminf(start_of(quantile_bin(nearest)), high);
        low -= margin(high), high += margin(high);
    }

    // Returns the weight below this lane's bracket, and calls `visit` on each point within it.
    template <typename Visit>
    __device__ __forceinline__ Count sweep(bool pending, Visit visit) const {
        struct alignas(16) Point {
            float offset[D];
            Count weight;
            int lane;
        };
        const float inner = warp_min(pending ? low : infinity()), outer = warp_max(pending ? high : 0.f);
        const float own_high = pending ? high : -1;
        Count own = 0, common = 0;
        const auto enters = [&](i64 node) {
            const Range<float> range = group.range_to_box(single.box(node));
            if (range.far < inner) common += single.terms_of_child(node)[D * WARP];
            return range.near <= outer && range.far >= inner;
        };
        const auto visit_leaf = [&](i64 leaf) {
            Point point{{}, Count(single.terms_of_point(leaf)[D * WARP]), lane_of_thread()};
            group.load_offset(single.point(leaf), point.offset);
            const Range<float> range = group.range_to(point.offset, point.offset);
            if (range.far < inner) common += point.weight;
            const u32 borderline = __ballot_sync(ALL_LANES, range.near <= outer && range.far >= inner && point.weight);
            broadcast_each(borderline, point, [&](const Point& other) {
                const float squared = squared_distance(other.offset, group.own);
                const Count weight = other.weight;
                if (squared < low) own += weight;
                else if (squared <= own_high) visit(squared, weight, tree.leaf(leaf) + other.lane);
            });
        };
        walk(tree, enters, visit_leaf);
        return own + warp_sum(common);
    }

    // Narrows the bracket to one bin, and returns the weight in that bin.
    __device__ __forceinline__ Count narrow(bool pending) {
        Count* const histogram = scratch<Count>() + lane_of_thread();
        __syncwarp();
        for (int bin = 0; bin < BINS; bin++) histogram[bin * WARP] = 0;
        const float width = (high - low) / (BINS - 1), per_bin = 1 / fmaxf(width, 1e-37f);
        Count running = sweep(pending, [&](float squared, Count weight, const double*) {
            // Adding 2^23 rounds to a whole number in the low bits, four times as fast as a conversion.
            histogram[(__float_as_int((squared - low) * per_bin + 0x1p23f) & BINS - 1) * WARP] += weight;
        });
        int bin = 0;
        while (bin < BINS - 1 && (running += histogram[bin * WARP]) < wanted) bin++;
        const float middle = low + bin * width, half = 0.501f * width + margin(middle + width);
        if (pending) low = fmaxf(middle - half, low), high = fminf(middle + half, high);
        return histogram[bin * WARP];
    }

    // The squared radius, or −1 if the bracket holds too many different distances.
    __device__ __forceinline__ double select(bool pending, const double (&x)[D]) const {
        Candidate* const list = scratch<Candidate>() + lane_of_thread();
        int count = 0;
        __syncwarp();
        const Count below = sweep(pending, [&](float, Count weight, const double* point) {
            if (count > CANDIDATES) return;
            const i64 bits = __double_as_longlong(squared_distance(x, point, 0));
            int slot = 0;
#pragma unroll 1
            while (slot < count && list[slot * WARP].bits != bits) slot++;
            if (slot < count) list[slot * WARP].weight += weight;
            else if (count++ < CANDIDATES) list[slot * WARP] = {bits, weight};
        });
        u64 least = __double_as_longlong(-1.0);  // Above the bits of any distance.
        for (int slot = 0; slot < count && count <= CANDIDATES; slot++) {
            const i64 bits = list[slot * WARP].bits;
            Count within = below;
#pragma unroll 1
            for (int other = 0; other < count; other++)
                if (list[other * WARP].bits <= bits) within += list[other * WARP].weight;
            if (within >= wanted) least = min(least, u64(bits));
        }
        return __longlong_as_double(least);
    }
};

// `walks`, if not null, gets the number that each query took. A radius that was not found is −1.
template <int D, typename Count>
__global__ void __launch_bounds__(BLOCK, 1)
    select_radii(const double* queries, const i64* order, i64 count, int per_warp, TREE_PARAMETERS, SINGLE_TREE_PARAMETERS,
                 i64 wanted, i64 mean_weight, double* radii, int* walks) {
    const Tree tree = TREE;
    const SingleTree<D> single = SINGLE_TREE;
    double x[D], radius = -1;
    const i64 query = load_query(queries, order, count, per_warp, x);
    bool waiting = query >= 0;
    int taken = 0;
    while (const u32 lanes = __ballot_sync(ALL_LANES, waiting)) {
        const int leader = __ffs(lanes) - 1;
        QueryGroup<D> group(x, leader);
        RadiusSearch<D, Count> search{tree, single, group, Count(wanted)};
        const float origin[D] = {}, bound = search.upper_bound(), apart = squared_distance(group.own, group.low);
        const bool in_range = bound < MAX_SQUARED && squared_distance(group.center, origin) < MAX_SQUARED;
        bool pending = waiting && (lane_of_thread() == leader || (in_range && apart <= bound));
        waiting &= !pending;
        if (!in_range) continue;
        group.enclose(pending);
        search.reach = sqrtf(warp_max(pending ? squared_distance(group.own, origin) : 0.f));
        const float enough = sqrtf(bound) + sqrtf(warp_max(pending ? apart : 0.f));
        search.bracket_by_leaves(enough * enough + search.margin(enough * enough));
        bool few = false;
        for (int number = 2; number <= MAX_WALKS && __any_sync(ALL_LANES, pending); number++) {
            if (pending) taken = number;
            if (few || number % (USUAL_WALKS - 1) == 1) {
                const double found = search.select(pending, x);
                if (pending) radius = found;
                pending &= __double_as_longlong(found) < 0, few = false;
            } else {
                const Count held = search.narrow(pending);
                few = __all_sync(ALL_LANES, !pending || held <= search.CANDIDATES / 2 * mean_weight);
            }
        }
    }
    if (query < 0) return;
    radii[query] = radius;
    if (walks) walks[query] = taken;
}

// Finds the radii that are −1. Positive doubles are ordered as their bits are, so 63 walks that bisect the
// bits end on the very distance at which the weight is reached.
template <int D>
__global__ void __launch_bounds__(BLOCK, 1)
    bisect_radii(const double* queries, const i64* order, i64 count, int per_warp, TREE_PARAMETERS, double weight,
                 double* radii) {
    const Tree tree = TREE;
    double x[D], held[1];
    const i64 query = load_query(queries, order, count, per_warp, x);
    const bool missing = query >= 0 && __double_as_longlong(radii[query]) < 0;
    i64 low = 0, high = __double_as_longlong(1e308);
    while (__any_sync(ALL_LANES, missing && low < high)) {
        const i64 middle = low + (high - low) / 2;
        const bool active = missing && low < high;
        held[0] = 0;
        sum_group<D, 0>(tree, {{UNIFORM, __longlong_as_double(middle), 1}}, x, active, held);
        if (active && held[0] >= weight) high = middle;
        else if (active) low = middle + 1;
    }
    if (missing) radii[query] = __longlong_as_double(high);
}
