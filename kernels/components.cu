// Connected components with the small ones absorbed. No component leaves its cell, so a block takes one
// cell through every round, with a union-find in shared memory in which a root is its tree's first node.
#include "common.cuh"

// A key is a weight above a link, and a link is a node above two bits for its axis.
constexpr u32 LINK_BITS = 14, THROUGH_WALL = (1 << LINK_BITS) - 1;

// Other threads join trees meanwhile, so every access is atomic. A parent only ever falls.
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

__global__ void label_cells(const short* weights, int* roots, Joining rule) {
    __shared__ int parent[MAX_CELL_PIXELS], size[MAX_CELL_PIXELS];
    __shared__ u32 best[MAX_CELL_PIXELS];
    Cell cell;
    int index = blockIdx.x;
#pragma unroll
    for (int axis = 2; axis >= 0; axis--) {
        const int low = index % rule.grid[axis] * rule.cell[axis] - rule.before[axis];
        cell.low[axis] = max(low, 0), cell.shape[axis] = rule.shape[axis];
        cell.extent[axis] = min(rule.cell[axis], rule.shape[axis] - low) + low - cell.low[axis];
        index /= rule.grid[axis];
    }
    const int nodes = cell.extent[0] * cell.step(0), first_axis = 3 - rule.axes;
    const i64 plane = i64(rule.shape[0]) * cell.stride(0);

    for (int node = threadIdx.x; node < nodes; node += blockDim.x) parent[node] = node;
    __syncthreads();
    for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            if (axis < first_axis || cell.place(node, axis) == cell.extent[axis] - 1) continue;
            if (weights[(axis - first_axis) * plane + cell.pixel(node)] <= rule.tolerance)
                join(parent, node, node + cell.step(axis));
        }
    }
    bool joined = true;  // A round that joins nothing is the last.
    for (int round = 0;; round++) {
        __syncthreads();
        for (int node = threadIdx.x; node < nodes; node += blockDim.x) {
            int root = node;  // No thread writes to the trees now, so plain reads will do.
            while (parent[root] != root) root = parent[root];
            size[node] = root;
        }
        if (!__syncthreads_or(joined) || round == rule.rounds) break;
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
                    lightest = min(lightest, u32(link[-cell.stride(axis)] + rule.wall_margin) << LINK_BITS | THROUGH_WALL);
                if (place == cell.extent[axis] - 1) {
                    lightest = min(lightest, (weight + rule.wall_margin) << LINK_BITS | THROUGH_WALL);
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
            const int link = best[node] & THROUGH_WALL;
            if (size[node] >= rule.size || link == THROUGH_WALL) continue;
            join(parent, link >> 2, (link >> 2) + cell.step(link & 3));
            joined = true;
        }
    }
    for (int node = threadIdx.x; node < nodes; node += blockDim.x) roots[cell.pixel(node)] = cell.pixel(size[node]);
}
