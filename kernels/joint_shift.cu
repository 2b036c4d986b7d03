// The mean-shift filter. A thread takes one pixel through all its steps, and a block is a 32 x 8 patch,
// whose windows overlap in the L1 cache. Up to three channels of bytes are packed into one word, so that
// a tap is a load and seven instructions.
#include "common.cuh"

constexpr int PATCH_WIDTH = 32, PATCH_HEIGHT = 8;
constexpr short MISSING_CODE = -16384;
constexpr u32 MISSING_WORD = 0xff000000u;  // Farther from every colour than any limit.

struct Rule {
    double limit;
    i64 origin[3], lines;
    int shape[3], reach[3][2], max_iter, whole, unused;
};

// Sums over one row of a window. Offsets are from its left end.
struct Row {
    int count, offsets;
};

template <typename T, typename Sum, int CHANNELS>
struct Planar {
    static constexpr int UNROLL = CHANNELS <= 16 ? CHANNELS : 1;
    const T* planes;
    i64 plane;
    Sum limit, color[CHANNELS], sums[CHANNELS];

    __device__ bool start(i64 pixel) {
#pragma unroll UNROLL
        for (int c = 0; c < CHANNELS; c++) color[c] = planes[c * plane + pixel], sums[c] = 0;
        return sizeof(T) > 2 || color[0] != MISSING_CODE;
    }

    __device__ Row add_row(i64 left, int length) {
        Row row{0, 0};
        for (int i = 0; i < length; i++) {
            Sum differences[CHANNELS], distance = 0;
#pragma unroll UNROLL
            for (int c = 0; c < CHANNELS; c++) {
                differences[c] = __ldg(planes + c * plane + left + i) - color[c];
                const Sum size = sizeof(T) > 2 ? differences[c] : min(abs(differences[c]), Sum(255));
                distance += size * size;
            }
            if (distance <= limit) {
                row.count++, row.offsets += i;
#pragma unroll UNROLL
                for (int c = 0; c < CHANNELS; c++) sums[c] += differences[c];
            }
        }
        return row;
    }

    // Takes the window's mean, and says whether that is a change.
    __device__ bool recolor(int count, double share, bool whole) {
        bool changed = false;
#pragma unroll UNROLL
        for (int c = 0; c < CHANNELS; c++) {
            const double old = color[c];
            color[c] = Sum(whole ? rint((old * count + sums[c]) * share) : old + sums[c] * share);
            changed |= color[c] != old;
            sums[c] = 0;
        }
        return changed;
    }
};

struct Packed {
    const u32* words;
    u32 limit, color, sums[3];

    __device__ bool start(i64 pixel) {
        color = words[pixel], sums[0] = sums[1] = sums[2] = 0;
        return color != MISSING_WORD;
    }

    // A row is at most 257 long, so that two sums fit in a word.
    __device__ Row add_row(i64 left, int length) {
        const u32* row = words + left;
        u32 all = 0, middle = 0, places = 0, place = 1;
#pragma unroll 7
        for (int i = 0; i < length; i++, place += 1 << 16) {
            const u32 word = __ldg(row + i), difference = __vabsdiffu4(word, color);
            if (__dp4a(difference, difference, 0u) <= limit) {
                all += word, places += place;
                middle = __dp4a(word, 0x100u, middle);
            }
        }
        const u32 outer = all - (middle << 8);
        sums[0] += outer & 0xffff, sums[1] += middle, sums[2] += outer >> 16;
        return {int(places & 0xffff), int(places >> 16)};
    }

    __device__ bool recolor(int, double share, bool) {
        const u32 old = color;
        color = 0;
#pragma unroll
        for (int c = 0; c < 3; c++) color |= __double2int_rn(sums[c] * share) << 8 * c, sums[c] = 0;
        return color != old;
    }
};

struct Pixel {
    i64 image, plane, within;
    int place[3];
};

__device__ __forceinline__ bool own_pixel(const Rule& rule, Pixel& pixel) {
    const int height = rule.shape[1], width = rule.shape[2], patches = (width - 1) / PATCH_WIDTH + 1;
    const i64 line = i64(blockIdx.x / patches) * PATCH_HEIGHT + threadIdx.y, lines = i64(rule.shape[0]) * height;
    const i64 row = line % lines;
    const int x = blockIdx.x % patches * PATCH_WIDTH + threadIdx.x;
    pixel = {line / lines, lines * width, row * width + x, {int(row / height), int(row % height), x}};
    return x < width && line < rule.lines;
}

template <typename Colors>
__device__ __forceinline__ void settle(Colors& colors, Pixel& pixel, const Rule& rule, int* positions) {
    int(&place)[3] = pixel.place;
    bool moving = colors.start(pixel.within);
    for (int step = 0; moving && step < rule.max_iter; step++) {
        int low[3], high[3], count = 0, moved = 0;
        i64 offsets[3] = {0, 0, 0};
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            const int reach = (place[axis] + rule.origin[axis]) & 1 ? rule.reach[axis][1] : rule.reach[axis][0];
            low[axis] = max(place[axis] - reach, 0);
            high[axis] = min(place[axis] + reach + 1, rule.shape[axis]);
        }
        for (int z = low[0]; z < high[0]; z++) {
            i64 left = (i64(z) * rule.shape[1] + low[1]) * rule.shape[2] + low[2];
            int in_layer = 0, rows = 0, columns = 0;
            for (int y = 0; y < high[1] - low[1]; y++, left += rule.shape[2]) {
                const Row row = colors.add_row(left, high[2] - low[2]);
                in_layer += row.count, rows += row.count * y, columns += row.offsets;
            }
            count += in_layer, offsets[0] += in_layer * (z - low[0]), offsets[1] += rows, offsets[2] += columns;
        }
        if (!count) break;
        const double share = 1.0 / count;
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            const i64 total = (low[axis] + rule.origin[axis]) * count + offsets[axis];
            const int next = __double2ll_rn(total * share) - rule.origin[axis];
            moved += abs(next - place[axis]), place[axis] = next;
        }
        moving = moved + colors.recolor(count, share, rule.whole) > 1;
    }
    if (!positions) return;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) positions[(pixel.image * 3 + axis) * pixel.plane + pixel.within] = place[axis];
}

template <typename T, typename Sum, int CHANNELS>
__global__ void shift_planes(const T* planes, T* shifted, int* positions, Rule rule) {
    Pixel pixel;
    if (!own_pixel(rule, pixel)) return;
    const i64 first = pixel.image * CHANNELS * pixel.plane;
    Planar<T, Sum, CHANNELS> colors{planes + first, pixel.plane, Sum(rule.limit)};
    settle(colors, pixel, rule, positions);
#pragma unroll Planar<T, Sum, CHANNELS>::UNROLL
    for (int c = 0; c < CHANNELS; c++) shifted[first + c * pixel.plane + pixel.within] = colors.color[c];
}

__global__ void pack_bytes(const short* planes, u32* words, int channels, Rule rule) {
    Pixel pixel;
    if (!own_pixel(rule, pixel)) return;
    const short* own = planes + pixel.image * channels * pixel.plane + pixel.within;
    u32 word = 0;
    for (int c = 0; c < channels; c++) word |= u32(own[c * pixel.plane]) << 8 * c;
    words[pixel.image * pixel.plane + pixel.within] = *own == MISSING_CODE ? MISSING_WORD : word;
}

__global__ void shift_bytes(const u32* words, short* shifted, int* positions, int channels, Rule rule) {
    Pixel pixel;
    if (!own_pixel(rule, pixel)) return;
    Packed colors{words + pixel.image * pixel.plane, u32(rule.limit)};
    settle(colors, pixel, rule, positions);
    short* own = shifted + pixel.image * channels * pixel.plane + pixel.within;
    for (int c = 0; c < channels; c++)
        own[c * pixel.plane] = colors.color == MISSING_WORD ? MISSING_CODE : colors.color >> 8 * c & 255;
}
