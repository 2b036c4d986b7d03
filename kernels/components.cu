// Connected components with the small ones absorbed, by Boruvka rounds. No component leaves its cell, so a block
// takes one cell through every round, with a union-find in shared memory in which a root is its tree's first node.
#include "common.cuh"

// A key is a weight above a link, and a link is a node above two bits for its axis, or LEAVES_CELL.
constexpr u32 LINK_BITS = 14, LEAVES_CELL = (1 << LINK_BITS) - 1;

// Other threads join trees meanwhile, so every access is atomic. A node's parent only ever decreases.
__device__ int find(int* parent, int node) {
    for (int above; (above = atomicOr(parent + node, 0)) != node; node = above)
        atomicMin(parent + node, atomicOr(parent + above, 0));
    return node;
}

__device__ void join(int* parent, int first, int second) {
    while ((first = find(parent, first)) != (second = find(parent, second))) {
        const int high = max(first, second);
        if (atomicCAS(parent + high, high, min(first, second)) == high) return;
    }
}

struct Cell {
    int low[3], extent[3], shape[3];

    __device__ int step(int axis) const { return axis == 2 ? 1 : axis == 1 ? extent[2] : extent[1] * extent[2]; }
    __device__ int stride(int axis) const { return axis == 2 ? 1 : axis == 1 ? shape[2] : shape[1] * shape[2]; }
    __device__ int place(int node, int axis) const { return node / step(axis) % extent[axis]; }
    __device__ int pixel(int node) const {
        return (low[0] + place(node, 0)) * stride(0) + (low[1] + place(node, 1)) * stride(1) + low[2] + place(node, 2);
    }
};

__global__ void label_cells(const short* weights, int* roots, LabelingParams params) {
    __shared__ int parent[MAX_CELL_PIXELS], size[MAX_CELL_PIXELS];
    __shared__ u32 best[MAX_CELL_PIXELS];
    Cell cell;
    int index = blockIdx.x;
#pragma unroll
    for (int axis = 2; axis >= 0; axis--) {
        const int low = index % params.grid[axis] * params.cell[axis] - params.before[axis];
        cell.low[axis] = max(low, 0), cell.shape[axis] = params.shape[axis];
        cell.extent[axis] = min(params.cell[axis], params.shape[axis] - low) + low - cell.low[axis];
        index /= params.grid[axis];
    }
    const int nodes = cell.extent[0] * cell.step(0), first_axis = 3 - params.axes;
    const i64 plane = i64(params.shape[0]) * cell.stride(0);

    for (int node = threadIdx.x; node < nodes; node += blockDim.x) parent[node] = node;
    __syncthreads();
    for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            if (axis < first_axis || cell.place(node, axis) == cell.extent[axis] - 1) continue;
            if (weights[(axis - first_axis) * plane + cell.pixel(node)] <= params.tolerance)
                join(parent, node, node + cell.step(axis));
        }
    }
    bool joined = true;  // A round that joins nothing is the last.
    for (int round = 0;; round++) {
        __syncthreads();
        for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
            int root = node;  // No thread writes to the trees now, so plain reads will do.
            while (parent[root] != root) root = parent[root];
            size[node] = root;  // Holds the roots until they are copied to `parent`, or written out.
        }
        if (!__syncthreads_or(joined) || round == params.rounds) break;
        joined = false;
        for (int node = threadIdx.x; node < nodes; node += blockDim.x)
            parent[node] = size[node], size[node] = 0, best[node] = ~0u;
        __syncthreads();
        for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
            const int root = parent[node], pixel = cell.pixel(node);
            u32 lightest = ~0u;
#pragma unroll
            for (int axis = 0; axis < 3; axis++) {
                if (axis < first_axis) continue;
                const short* link = weights + (axis - first_axis) * plane + pixel;
                const int place = cell.place(node, axis);
                const u32 weight = *link;
                if (place == 0 && cell.low[axis] > 0)
                    lightest = min(lightest, u32(link[-cell.stride(axis)] + params.boundary_margin) << LINK_BITS | LEAVES_CELL);
                if (place == cell.extent[axis] - 1) {
                    lightest = min(lightest, (weight + params.boundary_margin) << LINK_BITS | LEAVES_CELL);
                } else if (const int other = parent[node + cell.step(axis)]; other != root && weight != NO_LINK) {
                    const u32 key = weight << LINK_BITS | node << 2 | axis;
                    lightest = min(lightest, key);
                    atomicMin(best + other, key);
                }
            }
            atomicAdd(size + root, 1);
            if (lightest != ~0u) atomicMin(best + root, lightest);
        }
        __syncthreads();
        for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
            const int link = best[node] & LEAVES_CELL;
            if (size[node] >= params.min_size || link == LEAVES_CELL) continue;
            if (size[node] >= params.distinct_size && int(best[node] >> LINK_BITS) > params.distinct_weight) continue;
            join(parent, link >> 2, (link >> 2) + cell.step(link & 3));
            joined = true;
        }
    }
    for (int node = threadIdx.x; node < nodes; node += blockDim.x) roots[cell.pixel(node)] = cell.pixel(size[node]);
}
