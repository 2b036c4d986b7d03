// The mean-shift filter. One kernel lays the image out for reading, and in the next a thread takes one pixel
// through all its steps. A block is a patch of pixels, whose windows overlap in the L1 cache.
#include "common.cuh"

// Any number of channels, each a plane of T. Missing pixels hold MISSING_INT16, or NaN if T is a float.
template <typename T, typename Sum, int CHANNELS>
struct PlanarColors {
    static constexpr int UNROLL = CHANNELS <= 16 ? CHANNELS : 1;
    const T* planes;
    i64 plane;
    Sum max_sq_distance, color[CHANNELS], sums[CHANNELS];
    int offsets;  // The sum of each counted pixel's distance from its row's left end.

    __device__ int pitch(const FilterParams& params) const { return params.shape[2]; }

    __device__ bool start(i64 pixel) {
#pragma unroll UNROLL
        for (int c = 0; c < CHANNELS; c++) color[c] = planes[c * plane + pixel], sums[c] = 0;
        offsets = 0;
        return sizeof(T) > 2 || color[0] != MISSING_INT16;
    }

    // Adds the pixels within `radius` of `x` that are near in color, and returns their count.
    __device__ int add_row(i64 row, int x, int radius, int width) {
        int count = 0;
        for (int i = max(radius - x, 0); i <= min(2 * radius, width - 1 - x + radius); i++) {
            Sum differences[CHANNELS], distance = 0;
#pragma unroll UNROLL
            for (int c = 0; c < CHANNELS; c++) {
                differences[c] = __ldg(planes + c * plane + row + (x - radius) + i) - color[c];
                const Sum size = sizeof(T) > 2 ? differences[c] : min(abs(differences[c]), Sum(255));
                distance += size * size;
            }
            if (distance <= max_sq_distance) {
                count++, offsets += i;
#pragma unroll UNROLL
                for (int c = 0; c < CHANNELS; c++) sums[c] += differences[c];
            }
        }
        return count;
    }

    // Takes the window's mean, clears the sums, and says whether the color changed.
    __device__ bool recolor(int count, double reciprocal, bool is_integer) {
        bool changed = false;
#pragma unroll UNROLL
        for (int c = 0; c < CHANNELS; c++) {
            const double old = color[c];
            const Sum next = is_integer ? rint((old * count + sums[c]) * reciprocal) : old + sums[c] * reciprocal;
            changed |= next != color[c];
            color[c] = next, sums[c] = 0;
        }
        offsets = 0;
        return changed;
    }
};

constexpr u32 PRESENT = 1 << 24;
constexpr u32 MISSING_WORD = 0xff000000u;  // Farther from every color than any radius.

// Up to three bytes and PRESENT in a word, in rows with a margin of MISSING_WORD. A tap that is near in color
// is added whole, and by a dot product as 255 × its second byte + 1. Those two sums give all the others.
// A pixel's radius is RADIUS, or with UNEVEN perhaps one more.
template <int RADIUS, bool UNEVEN>
struct PackedColors {
    static constexpr int MAX_RUN = 22;  // 1 + 2 + ... + 22 is below 255.
    const u32* words;
    u32 max_sq_distance, color, sums[3];
    int offsets;

    __device__ int pitch(const FilterParams& params) const { return params.pitch; }

    __device__ bool start(i64 pixel) {
        color = words[pixel], sums[0] = sums[1] = sums[2] = offsets = 0;
        return color != MISSING_WORD;
    }

    template <int LENGTH>
    __device__ __forceinline__ int add_run(const u32* left, int first) {
        u32 all = 0, mixed = 0, ramp = 0;
#pragma unroll
        for (int i = 0; i < LENGTH; i++) {
            const u32 word = __ldg(left + first + i), difference = __vabsdiffu4(word, color);
            const u32 kept = __dp4a(difference, difference, 0u) <= max_sq_distance ? word : 0;
            all += kept, mixed = __dp4a(kept, 255u << 8 | PRESENT, mixed);
            ramp += mixed;  // Counts a tap LENGTH - i times.
        }
        const u32 second = mixed / 255, count = mixed % 255, outer = all - (second << 8) - count * PRESENT;
        sums[0] += outer & 0xffff, sums[1] += second, sums[2] += outer >> 16;
        offsets += (first + LENGTH) * count - ramp % 255;
        return count;
    }

    __device__ __forceinline__ int add_row(i64 row, int x, int radius, int) {
        constexpr int LENGTH = 2 * RADIUS + 1, RUNS = (LENGTH - 1) / MAX_RUN;
        const u32* const left = words + row + (x - radius);
        int count = 0;
#pragma unroll 1
        for (int run = 0; run < RUNS; run++) count += add_run<MAX_RUN>(left, run * MAX_RUN);
        count += add_run<LENGTH - RUNS * MAX_RUN>(left, RUNS * MAX_RUN);
        return UNEVEN && radius > RADIUS ? count + add_run<2>(left, LENGTH) : count;
    }

    __device__ bool recolor(int, double reciprocal, bool) {
        const u32 old = color;
        color = PRESENT, offsets = 0;
#pragma unroll
        for (int c = 0; c < 3; c++) color |= __double2int_rn(sums[c] * reciprocal) << 8 * c, sums[c] = 0;
        return color != old;
    }
};

struct Pixel {
    i64 image, line, within, plane;  // `line` counts the rows of all images, and `within` the pixels of one.
    int place[3];

    // False for a thread beyond the last line, or beyond `width` columns.
    __device__ __forceinline__ bool locate(const FilterParams& params, int width, u32 patch) {
        const u32 patches = (width - 1) / blockDim.x + 1, height = params.shape[1], rows = params.shape[0] * height;
        line = i64(patch / patches) * blockDim.y + threadIdx.y, image = line / rows;
        const u32 row = line - image * rows;
        place[0] = row / height, place[1] = row % height, place[2] = patch % patches * blockDim.x + threadIdx.x;
        plane = i64(rows) * params.shape[2], within = i64(row) * params.shape[2] + place[2];
        return place[2] < width && line < params.lines;
    }

    // Where the caller's image and the result keep a channel.
    __device__ i64 index(const FilterParams& params, int channel) const {
        const i64 first = image * params.channels * plane;
        return first + (params.interleaved ? within * params.channels + channel : channel * plane + within);
    }
};

// Moves the pixel until it converges, and says whether it was present.
template <typename Colors>
__device__ __forceinline__ bool shift_pixel(Colors& colors, Pixel& pixel, const FilterParams& params, int* positions) {
    int(&place)[3] = pixel.place;
    const int pitch = colors.pitch(params);
    const bool present = colors.start((i64(place[0]) * params.shape[1] + place[1]) * pitch + place[2]);
    bool moving = present;
    for (int step = 0; moving && step < params.max_iter; step++) {
        int radii[3], low[3], high[2], offsets[3] = {}, count = 0, moved = 0;
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            radii[axis] = (place[axis] + params.origin[axis]) & 1 ? params.radii[axis][1] : params.radii[axis][0];
            low[axis] = place[axis] - radii[axis];
            if (axis < 2) low[axis] = max(low[axis], 0), high[axis] = min(place[axis] + radii[axis] + 1, params.shape[axis]);
        }
#pragma unroll 1
        for (int z = low[0]; z < high[0]; z++) {
            i64 row = (i64(z) * params.shape[1] + low[1]) * pitch;
            int in_layer = 0;
#pragma unroll 1
            for (int y = 0; y < high[1] - low[1]; y++, row += pitch) {
                const int in_row = colors.add_row(row, place[2], radii[2], params.shape[2]);
                in_layer += in_row, offsets[1] += in_row * y;
            }
            count += in_layer, offsets[0] += in_layer * (z - low[0]);
        }
        if (!count) break;
        offsets[2] = colors.offsets;
        // OpenCV's product with a float64 reciprocal, which decides how halves round.
        const double reciprocal = __drcp_rn(count);
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            if (axis == 0 && params.shape[0] == 1) continue;
            const i64 total = (low[axis] + params.origin[axis]) * count + offsets[axis];
            const int next = __double2ll_rn(total * reciprocal) - params.origin[axis];
            moved += abs(next - place[axis]), place[axis] = next;
        }
        moving = moved + colors.recolor(count, reciprocal, params.is_integer) > 1;
    }
#pragma unroll
    for (int axis = 0; axis < 3; axis++)
        if (positions) positions[(pixel.image * 3 + axis) * pixel.plane + pixel.within] = place[axis];
    return present;
}

template <typename In, typename T>
__global__ void pack_planes(const In* image, const bool* present, T* planes, FilterParams params) {
    Pixel pixel;
    if (!pixel.locate(params, params.shape[2], blockIdx.x)) return;
    const bool is_present = !present || present[pixel.image * pixel.plane + pixel.within];
    const T missing = sizeof(T) > 2 ? T(not_a_number()) : T(MISSING_INT16);
    for (int c = 0; c < params.channels; c++)
        planes[(pixel.image * params.channels + c) * pixel.plane + pixel.within] =
            is_present ? T(image[pixel.index(params, c)]) : missing;
}

template <typename In, typename T, typename Sum, int CHANNELS>
__global__ void shift_planes(const In* image, const bool* present, const T* planes, In* out, int* positions,
                             FilterParams params, int first_block) {
    Pixel pixel;
    if (!pixel.locate(params, params.shape[2], first_block + blockIdx.x)) return;
    PlanarColors<T, Sum, CHANNELS> colors{planes + pixel.image * CHANNELS * pixel.plane, pixel.plane, Sum(params.max_sq_distance)};
    shift_pixel(colors, pixel, params, positions);
    const bool is_present = !present || present[pixel.image * pixel.plane + pixel.within];
#pragma unroll PlanarColors<T, Sum, CHANNELS>::UNROLL
    for (int c = 0; c < CHANNELS; c++)
        out[pixel.index(params, c)] = is_present ? In(colors.color[c]) : image[pixel.index(params, c)];
}

// A thread for each word. The margin follows each row, and one more row of it comes first.
template <typename In>
__global__ void pack_bytes(const In* image, const bool* present, u32* words, FilterParams params) {
    Pixel pixel;
    if (!pixel.locate(params, params.pitch, blockIdx.x)) return;
    u32 word = MISSING_WORD;
    if (pixel.line == 0) words[pixel.place[2]] = word;
    if (pixel.place[2] < params.shape[2] && (!present || present[pixel.image * pixel.plane + pixel.within])) {
        word = PRESENT;
        for (int c = 0; c < params.channels; c++) word |= u32(image[pixel.index(params, c)]) << 8 * c;
    }
    words[(pixel.line + 1) * params.pitch + pixel.place[2]] = word;
}

template <typename In, int RADIUS, bool UNEVEN>
__global__ void shift_bytes(const In* image, const u32* words, In* out, int* positions, FilterParams params,
                            int first_block) {
    Pixel pixel;
    if (!pixel.locate(params, params.shape[2], first_block + blockIdx.x)) return;
    const i64 first_line = pixel.image * params.shape[0] * params.shape[1] + 1;
    PackedColors<RADIUS, UNEVEN> colors{words + first_line * params.pitch, u32(params.max_sq_distance)};
    const bool is_present = shift_pixel(colors, pixel, params, positions);
    for (int c = 0; c < params.channels; c++)
        out[pixel.index(params, c)] = is_present ? In(colors.color >> 8 * c & 255) : image[pixel.index(params, c)];
}
