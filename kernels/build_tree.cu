// Steps of building a tree: the keys that order its points, and its copy without float64.
#include "single_tree.cuh"

// One level of a k-d order. The order so far is `previous[permutation[i]]`, or i if those are null, and is
// written to `order`. Sorting `keys` then sorts each run of 2^run_bits places along its widest axis, which a
// warp judges from 32 of the run's points. A key is the run's number above the leading bits of a coordinate.
__global__ void split_keys(const double* points, const i64* previous, const i64* permutation, i64 count, int axes,
                           int run_bits, int number_bits, i64* order, i64* keys) {
    const i64 place = global_thread(), first = place >> run_bits << run_bits;
    if (place - lane_of_thread() >= count) return;
    const auto row_at = [&](i64 at) { return previous ? previous[permutation[at]] : at; };
    const double* sample = points + row_at(first + min(count - first, 1ll << run_bits) * lane_of_thread() / WARP) * axes;
    int widest = 0;
    float width = -1;
    for (int axis = 0; axis < axes; axis++) {
        const float value = sample[axis] - __shfl_sync(ALL_LANES, sample[axis], WARP / 2);
        const float spread = warp_max(value) - warp_min(value);
        if (spread > width) width = spread, widest = axis;
    }
    if (place >= count) return;
    const i64 row = row_at(place), bits = __double_as_longlong(points[row * axes + widest]);
    const u64 ordered = bits < 0 ? ~bits : bits | 1ll << 63;
    order[place] = row;
    keys[place] = u64(place >> run_bits) << (63 - number_bits) | ordered >> (number_bits + 1);
}

// A warp for each leaf, and then one for each node.
__global__ void make_single_tree(TREE_PARAMETERS, i64 leaf_count, int axes, Quanta quanta, float* points, float* boxes,
                                 i64* point_terms, i64* node_terms) {
    const Tree tree = TREE;
    const int lane = lane_of_thread();
    const i64 leaf = global_thread() / WARP, node = leaf - leaf_count;
    const auto in_quanta = [&](double value, int column) {
        return __double2ll_rn(value * (column < axes ? quanta.per_coordinate : quanta.per_weight));
    };
    if (node < 0) {
        const double* source = tree.leaf(leaf) + lane;
        float* const point = points + leaf * (2 * axes + 1) * WARP + lane;
        const double weight = source[tree.weight_row() * WARP];
        for (int column = 0; column <= axes; column++) {
            const double value = source[column * WARP];
            point_terms[(leaf * (axes + 1) + column) * WARP + lane] = in_quanta(column < axes ? weight * value : weight, column);
            const FloatPair pair = split_double(value);
            if (column < axes) point[column * WARP] = pair.high, point[(axes + column) * WARP] = pair.low;
        }
        point[2 * axes * WARP] = weight;
    } else if (node <= tree.root) {
        for (int column = 0; column <= axes; column++) {
            const i64 at = (node * (axes + 1) + column) * WARP + lane;
            const int row = column < axes ? column : tree.weight_row();  // Past any payload.
            node_terms[at] = in_quanta(tree.sums[(node * (tree.weight_row() + 1) + row) * WARP + lane], column);
            if (column == axes) break;
            boxes[(node * 2 * axes + column) * WARP + lane] = __double2float_rd(tree.lows[at]);
            boxes[((node * 2 + 1) * axes + column) * WARP + lane] = __double2float_ru(tree.highs[at]);
        }
    }
}
