// Ranklets of any type from pairs of columns. A thread compares its column with each of the 2h columns
// from its own rightwards, and adds the running sums to the windows that hold both.
#include "ranklets.cuh"

// Running sums over the columns compared so far. TB is the sum of signs between this column's top half and
// the other's bottom half, and so on.
template <typename Sum>
struct ColumnSums {
    Sum total = 0;  // TT + TB + BT + BB
    Sum tt_bb = 0;  // TT - BB
    Sum tb_bt = 0;  // TB - BT

    // `signs[p][q]` is between this column's half p and half q of the one `shift` further right, 0 being
    // the top. `add_to_window(orientation, place, sum)` adds to the window in which this column is
    // number `place`.
    template <typename AddToWindow>
    __device__ __forceinline__ void add(int shift, int half, const Sum (&signs)[2][2], AddToWindow add_to_window) {
        total += signs[0][0] + signs[0][1] + signs[1][0] + signs[1][1];
        tt_bb += signs[0][0] - signs[1][1];
        tb_bt += shift ? signs[0][1] - signs[1][0] : (signs[0][1] - signs[1][0]) / 2;
        // In one window the other column is now the last, and in another the last of the left half.
        const int last = 2 * half - 1 - shift, last_on_left = half - 1 - shift;
        if (shift < half) {
            add_to_window(VERTICAL, last_on_left, -total);
            add_to_window(DIAGONAL, last_on_left, tb_bt - tt_bb);
            add_to_window(DIAGONAL, last, -tb_bt);
        } else {
            add_to_window(VERTICAL, last, total);
            add_to_window(DIAGONAL, last, tt_bb);
        }
        add_to_window(HORIZONTAL, last, tb_bt);
    }
};

// Up to 16 bits a key is half the value, as a float, so that one saturating subtraction compares two.
template <typename T>
__device__ __forceinline__ auto to_register_key(T value) {
    if constexpr (sizeof(T) <= 2) return 0.5f * value;
    else return to_ordered_key(value);
}

// The Mann-Whitney U of one pair: (sign(p - q) + 1) / 2
template <typename Key>
__device__ __forceinline__ float u_statistic(Key p, Key q) { return p > q ? 1.0f : p == q ? 0.5f : 0.0f; }
__device__ __forceinline__ float u_statistic(float p, float q) {
#ifdef __CUDA_ARCH__
    // The compiler leaves __saturatef as an instruction of its own.
    float result;
    asm("sub.ftz.sat.f32 %0, %1, %2;" : "=f"(result) : "f"(p), "f"(q - 0.5f));
    return result;
#else
    return __saturatef(p - (q - 0.5f));
#endif
}

// Small windows, wholly in registers. A warp takes ROWS rows of 33 - 2h windows, a lane to a column.
template <typename T, int HALF, int ROWS>
__global__ void __launch_bounds__(THREADS, HALF <= 4 && sizeof(T) <= 4 ? 3 : 1)
    ranklets_in_registers(const T* __restrict__ image, float* __restrict__ out, Planes planes) {
    constexpr int SIZE = 2 * HALF, TALL = ROWS + SIZE - 1, WIDE = WARP - SIZE + 1;
    const u32 strips = (planes.width + WIDE - 1) / WIDE, bands = (planes.height + ROWS - 1) / ROWS;
    const u32 tile = global_thread() / WARP, plane = tile / strips / bands;
    if (plane >= planes.count) return;
    const int lane = threadIdx.x % WARP, x = tile % strips * WIDE + lane, top = tile / strips % bands * ROWS;

    const int column = planes.column(x - HALF), row_of_lane = planes.row(top + lane - HALF);
    decltype(to_register_key(T())) own[TALL], other[TALL];
#pragma unroll
    for (int i = 0; i < TALL; i++)
        own[i] = to_register_key(planes.at(image, plane, __shfl_sync(ALL_LANES, row_of_lane, i), column));

    ColumnSums<float> column_sums[ROWS];
    float sums[ROWS][3] = {};
#pragma unroll 1
    for (int shift = 0; shift < SIZE; shift++) {
#pragma unroll
        for (int i = 0; i < TALL; i++) other[i] = __shfl_down_sync(ALL_LANES, own[i], shift);

        // edges[e][y] has the U of own rows y to y + h - 1 over the other's rows above y + (e - 1) h.
        float edges[4][ROWS + HALF] = {};
#pragma unroll
        for (int i = 0; i < TALL; i++) {
            float running = 0;
#pragma unroll
            for (int step = 1; step < 2 * SIZE; step++) {
                const int k = i + step - SIZE, y = i - (HALF - 1) + step % HALF;
                if (k < 0 || k >= TALL) continue;
                running += u_statistic(own[i], other[k]);
                if (y >= 0 && y < ROWS + HALF) edges[step / HALF][y] += running;
            }
        }
#pragma unroll
        for (int y = 0; y < ROWS; y++) {
            const float halves[2][2] = {
                {edges[2][y] - edges[1][y], edges[3][y] - edges[2][y]},
                {edges[1][y + HALF] - edges[0][y + HALF], edges[2][y + HALF] - edges[1][y + HALF]}};
            column_sums[y].add(shift, HALF, halves, [&](int orientation, int place, float sum) {
                sums[y][orientation] += __shfl_down_sync(ALL_LANES, sum, place);
            });
        }
    }

    if (lane >= WIDE || x >= planes.width) return;
#pragma unroll
    for (int y = 0; y < ROWS; y++) {
        if (top + y >= planes.height) break;
        // From U to signs. In the other two orientations the offsets have cancelled.
        sums[y][VERTICAL] -= 2 * HALF * HALF * HALF * HALF;
#pragma unroll
        for (int orientation = 0; orientation < 3; orientation++)
            out[orientation * planes.size() + planes.index(plane, top + y, x)] = as_ranklet(2 * sums[y][orientation], HALF);
    }
}

// Windows of any size take three launches: pad, find the difference between each window's sums and
// those of the window above it, and integrate the differences down the columns.
// A window starts in 2h rows of equal keys above the padded plane, where its sums are 0.

template <typename T, typename Key>
__global__ void ranklets_pad(const T* image, Key* keys, Planes planes, int half) {
    const int tall = planes.height + 4 * half - 1, wide = planes.width + 2 * half - 1;
    const i64 at = global_thread(), plane = at / wide / tall;
    if (plane >= planes.count) return;
    const int y = at / wide % tall - 2 * half, x = at % wide;
    keys[at] = y < 0 ? 0 : to_ordered_key(planes.at(image, plane, planes.row(y - half), planes.column(x - half)));
}

template <typename Key>
__device__ __forceinline__ int sign(Key p, Key q) { return (p > q) - (p < q); }

// A thread for each step down and padded column. Only the rows that leave, cross the middle and enter count.
template <typename Key>
__global__ void ranklets_differences(const Key* __restrict__ keys, int* differences, Planes planes, int half,
                                     int first_block) {
    const int size = 2 * half, steps = planes.height + size - 1;
    const i64 wide = planes.width + size - 1, line = global_thread(first_block) / wide, plane = line / steps;
    if (plane >= planes.count) return;
    const int x = global_thread(first_block) % wide;
    const Key* own = keys + (line + plane * size) * wide + x;
    const Key own_moving[3] = {own[0], own[half * wide], own[size * wide]};

    ColumnSums<int> column_sums;
    for (int shift = 0; shift < size && x + shift < wide; shift++) {
        const Key* other = own + shift;
        const Key other_moving[3] = {other[0], other[half * wide], other[size * wide]};
        int of_own[3][2] = {}, of_other[3][2] = {};  // A moving pixel's signs against the facing halves.
#pragma unroll
        for (int part = 0; part < 2; part++) {
#pragma unroll 4
            for (int k = part * half; k < (part + 1) * half; k++) {
                const Key before = own[k * wide], after = other[(k + 1) * wide];
#pragma unroll
                for (int moving = 0; moving < 3; moving++) {
                    of_own[moving][part] += sign(own_moving[moving], after);
                    of_other[moving][part] += sign(before, other_moving[moving]);
                }
            }
        }
        int halves[2][2];
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            const int p = pair / 2, q = pair % 2;
            halves[p][q] = of_own[p + 1][q] - of_own[p][q] + of_other[q + 1][p] - of_other[q][p];
        }
        column_sums.add(shift, half, halves, [&](int orientation, int place, int sum) {
            if (x >= place && x - place < planes.width)
                atomicAdd(differences + (line * 3 + orientation) * planes.width + x - place, sum);
        });
    }
}

// A thread for each orientation and column. `stride` is the distance between orientations in `out`.
__global__ void ranklets_integrate(const int* __restrict__ differences, float* __restrict__ out, Planes planes, int half,
                                i64 stride, i64 start) {
    const int halo = 2 * half - 1;
    const i64 wide = 3ll * planes.width, plane = global_thread() / wide, across = global_thread() % wide;
    if (plane >= planes.count) return;
    differences += (plane * (planes.height + halo) + halo) * wide + across;
    out += start + across / planes.width * stride + planes.index(plane, 0, across % planes.width);
    i64 signs = 0;
#pragma unroll 8
    for (int y = -halo; y < planes.height; y++) {
        signs += differences[y * wide];
        if (y >= 0) out[(i64)y * planes.width] = as_ranklet(signs, half);
    }
}
