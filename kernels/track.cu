// The tracker of gpushift/ops/track/config.py. One block takes one target through a whole frame, with its
// cells, filter and motion in shared memory. The threads share out samples, cells, shifts, bins and
// neighbours. Thread 0 makes the decisions.
#include "track_features.cuh"
#include "track_policy.cuh"

__device__ __forceinline__ float2 read(const float (&pair)[2]) { return {pair[0], pair[1]}; }
__device__ __forceinline__ void write(float (&pair)[2], float2 value) {
    pair[0] = value.x, pair[1] = value.y;
}

struct Peak {
    float2 shift;  // In cells.
    float match;
};

template <typename T>
struct TargetContext {
    Frame<T> frame;
    const Tables& tables;
    const Params& params;
    Motion& motion;
    Model& model;
    const Motion* before;  // Every target, as the last frame left it.

    __device__ float2 cell_size(float2 size) const {
        const float margin = params.context * sqrtf(size.x * size.y) + params.padding;
        return (size + float2{margin, margin}) * (1.f / FILTER);
    }

    __device__ float match(int shift) const {
        return policy::combine_cues(shared().response[shift], shared().blurred[shift], params);
    }

    __device__ float fused(int shift) const {
        return shared().response[shift] +
               params.color_weight * (shared().blurred[shift] - shared().response[shift]);
    }

    // Fill `cells`, the filter's `response` and the `blurred` back-projection.
    __device__ __forceinline__ void compute_response(float2 center, float2 size) const {
        Shared& s = shared();
        compute_features(frame, tables, params, model.histograms, center, cell_size(size), GRID, s.cells);
#pragma unroll 1
        for (int quad = 0; quad < QUADS; quad++) {
            float4 mean = {};
            FOR_EACH(cell, GRID * GRID) mean = mean + s.cells[cell * QUADS + quad];
            mean = block_sum(mean) * (1.f / (GRID * GRID));
            FOR_EACH(cell, GRID * GRID) s.cells[cell * QUADS + quad] = s.cells[cell * QUADS + quad] - mean;
        }
        __syncthreads();
        FOR_EACH(shift, SHIFTS * SHIFTS) {
            const float* corner = s.back_projection + shift / SHIFTS * GRID + shift % SHIFTS;
            float blurred = 0;
#pragma unroll 1
            for (int y = 0; y < FILTER; y++)
#pragma unroll 2
                for (int x = 0; x < FILTER; x++)
                    blurred += tables.window[y] * tables.window[x] * corner[y * GRID + x];
            s.response[shift] = response_at(shift, s.filter), s.blurred[shift] = blurred;
        }
        __syncthreads();
    }

    // The highest of `ranks`, a map around `center`, that no neighbour excludes.
    __device__ __forceinline__ Best find_best_allowed(float2 center, float2 pitch, int columns, int rows) {
        const float2 reach = read(before[blockIdx.x].size) * params.exclusion_radius;
        int all_flags = 0;
        __syncthreads();
        FOR_EACH(row, gridDim.x) {
            if (row == blockIdx.x) continue;
            const int flags =
                policy::relate_neighbor(before[blockIdx.x], before[row], blockIdx.x < row, params);
            all_flags |= flags;
            if (!(flags & EXCLUDES)) continue;
            const float2 place = {policy::predict(before[row], 0), policy::predict(before[row], 1)};
            const float2 middle = from_middle(0, 0, columns, rows);
            const float2 low = place - center - reach, high = place - center + reach;
            const int left = clamp(ceilf(low.x / pitch.x - middle.x), 0, columns);
            const int right = clamp(floorf(high.x / pitch.x - middle.x) + 1, 0, columns);
            const int top = clamp(ceilf(low.y / pitch.y - middle.y), 0, rows);
            const int bottom = clamp(floorf(high.y / pitch.y - middle.y) + 1, 0, rows);
#pragma unroll 1
            for (int y = top; y < bottom; y++)
#pragma unroll 1
                for (int x = left; x < right; x++) atomicExch(&shared().ranks[y * columns + x], -infinity());
        }
        const bool overlaps = __syncthreads_or(all_flags & OVERLAPS),
                   crosses = __syncthreads_or(all_flags & CROSSES);
        if (threadIdx.x == 0) policy::note_neighbors(motion, overlaps * OVERLAPS | crosses * CROSSES);
        return block_best(columns * rows);
    }

    __device__ __forceinline__ Peak find_peak(float2 center) {
        FOR_EACH(i, SHIFTS * SHIFTS) {
            const float weight = tables.peak_weights[i];
            const bool peak = weight > 0 && fused(i) >= fmaxf(fused(i - 1), fused(i + 1)) &&
                              fused(i) >= fmaxf(fused(i - SHIFTS), fused(i + SHIFTS));
            shared().ranks[i] = peak ? fused(i) * weight : -infinity();
        }
        const Best best = find_best_allowed(center, cell_size(read(shared().search.size)), SHIFTS, SHIFTS);
        if (best.rank == -infinity()) return {};
        const int i = best.index;
        const float2 fine = {
            policy::fit_parabola(fused(i - 1), fused(i), fused(i + 1), TINY),
            policy::fit_parabola(fused(i - SHIFTS), fused(i), fused(i + SHIFTS), TINY)
        };
        return {from_middle(i % SHIFTS, i / SHIFTS, SHIFTS, SHIFTS) + fine, match(i)};
    }

    // The place in the search's area that best matches the template and the colours.
    __device__ __forceinline__ float2 scan() {
        Shared& s = shared();
        const float2 pitch = read(s.search.size) * SCAN_PITCH;
        const float2 center = read(s.search.window), extent = read(s.search.extent);
        float4 moments = {};
        FOR_EACH(i, TEMPLATE * TEMPLATE) {
            const float* pixel = model.scan_template + 3 * i;
            const float4 color = {pixel[0], pixel[1], pixel[2], 0};
            s.small[i] = (color * 2 + float4{0, 0, 0, 1}) * tables.scan_weights[i];
            moments = (color + float4{0, 0, 0, dot(color, color)}) * tables.scan_weights[i];
        }
        moments = block_sum(moments);
        const float variance =
            moments.w - moments.x * moments.x - moments.y * moments.y - moments.z * moments.z;
        const float color_weight = params.scan_color_weight * (variance + params.min_variance);
        const int columns = extent.x / pitch.x + SCAN_ROUNDING, rows = extent.y / pitch.y + SCAN_ROUNDING;
        float2 place = center;
        float highest = -infinity();
        for (int top = 0; top < rows; top += TILE)
            for (int left = 0; left < columns; left += TILE) {
                const int across = min(TILE, columns - left), down = min(TILE, rows - top);
                const int wide = across + TEMPLATE - 1, tall = down + TEMPLATE - 1;
                const float2 middle =
                    center + pitch * float2{left + (across - columns) / 2.f, top + (down - rows) / 2.f};
                FOR_EACH(i, wide * tall) {
                    float4 color = frame.sample(middle, pitch, from_middle(i % wide, i / wide, wide, tall));
                    color.w = 0;
                    color.w =
                        color_weight * back_projection(color, model.histograms, params) - dot(color, color);
                    s.cells[i] = color;
                }
                __syncthreads();
                FOR_EACH(i, across * down)
                    s.ranks[i] =
                        correlation<TEMPLATE, 1>(s.cells + i / across * wide + i % across, wide, s.small);
                const Best best = find_best_allowed(middle, pitch, across, down);
                if (best.rank > highest) {
                    highest = best.rank;
                    place =
                        middle + pitch * from_middle(best.index % across, best.index / across, across, down);
                }
            }
        return place;
    }

    __device__ __forceinline__ void try_sizes() {
        Shared& s = shared();
        FOR_EACH(quad, QUADS) {  // Taken out, so that only the pattern counts.
            float4 total = {};
#pragma unroll 4
            for (int i = 0; i < FILTER * FILTER; i++) total = total + s.filter[i * QUADS + quad];
            s.filter_means[quad] = total * (1.f / (FILTER * FILTER));
        }
#pragma unroll 1
        for (int trial = 0; trial < TRIALS; trial++) {
            const float2 size = read(motion.size) * tables.trials[trial];
            compute_features(
                frame, tables, params, nullptr, read(motion.center), cell_size(size), FILTER, s.small
            );
            const int own = threadIdx.x;
            const float product =
                own < FILTER_QUADS ? dot(s.small[own], s.filter[own] - s.filter_means[own % QUADS]) : 0;
            const float tried = block_sum({product}).x;
            if (own == 0) s.tried[trial] = tried;
        }
    }

    // Move the filter towards a response that peaks at `shift` and is 0 elsewhere.
    __device__ __forceinline__ void update_filter(float2 shift, float rate) const {
        Shared& s = shared();
        const int own = threadIdx.x;
        float slope = 0, change = 0;
        FOR_EACH(i, SHIFTS * SHIFTS) {
            const float2 off =
                (from_middle(i % SHIFTS, i / SHIFTS, SHIFTS, SHIFTS) - shift) * (1 / params.peak_width);
            s.ranks[i] = expf(-(off.x * off.x + off.y * off.y) / 2) - s.response[i];
        }
        __syncthreads();
        if (own < FILTER_QUADS) {
            const float4* corner = s.cells + own / (FILTER * QUADS) * GRID * QUADS + own % (FILTER * QUADS);
            float4 gradient = {};
#pragma unroll 1
            for (int y = 0; y < SHIFTS; y++)
#pragma unroll 3
                for (int x = 0; x < SHIFTS; x++)
                    gradient = gradient + corner[(y * GRID + x) * QUADS] * s.ranks[y * SHIFTS + x];
            s.small[own] = gradient * tables.focus[own / QUADS];
            slope = dot(gradient, s.small[own]);
        }
        __syncthreads();
        if (own < SHIFTS * SHIFTS) change = response_at(own, s.small);
        const float4 totals = block_sum({slope, change * change});
        const float length = rate * totals.x / (totals.y + params.damping * totals.x + TINY);
        if (own < FILTER_QUADS) s.filter[own] = s.filter[own] + s.small[own] * length;
        if (own < SHIFTS * SHIFTS) s.response[own] += length * change;
        __syncthreads();
    }

    // Blend what is in and around the box into the two histograms and the template.
    __device__ __forceinline__ void update_color_model(float2 color_rates, float template_rate) const {
        constexpr int MIDDLE = TEMPLATE * POOL;
        Shared& s = shared();
        const float2 pitch = read(motion.size) * (1.f / CONTEXT_PER_BOX);
        FOR_EACH(i, 2 * BINS) s.votes[i] = 0;
        __syncthreads();
        float4 totals = {};
        FOR_EACH(i, CONTEXT * CONTEXT) {
            const float2 steps = from_middle(i % CONTEXT, i / CONTEXT, CONTEXT, CONTEXT),
                         place = read(motion.center) + steps * pitch;
            const float4 color = frame.sample(read(motion.center), pitch, steps);
            const u32 x = i % CONTEXT - TEMPLATE_MARGIN, y = i / CONTEXT - TEMPLATE_MARGIN;
            if (x < MIDDLE && y < MIDDLE) s.cells[y * MIDDLE + x] = color;
            if (place.x < 0 || place.y < 0 || place.x > frame.width || place.y > frame.height) continue;
            const float2 votes = tables.zones[i];
            if (votes.x) atomicAdd(&s.votes[2 * color_bin(color)], int(votes.x));
            if (votes.y) atomicAdd(&s.votes[2 * color_bin(color) + 1], int(votes.y));
            totals.x += votes.x, totals.y += votes.y;
        }
        totals = block_sum(totals);
        const float2 fraction = {1 / fmaxf(totals.x, 1), 1 / fmaxf(totals.y, 1)};
        FOR_EACH(bin, BINS) {
            const float2 fractions =
                float2{float(s.votes[2 * bin]), float(s.votes[2 * bin + 1])} * fraction + float2{TINY, TINY};
            model.histograms[bin] = model.histograms[bin] + (fractions - model.histograms[bin]) * color_rates;
        }
        FOR_EACH(i, TEMPLATE * TEMPLATE * 3) {
            const float* corner = &s.cells[(i / 3 / TEMPLATE * MIDDLE + i / 3 % TEMPLATE) * POOL].x + i % 3;
            float total = 0;
            for (int k = 0; k < POOL * POOL; k++) total += corner[4 * (k / POOL * MIDDLE + k % POOL)];
            model.scan_template[i] += template_rate * (total / (POOL * POOL) - model.scan_template[i]);
        }
        __syncthreads();
    }
};

// Only the largest cards have the shared memory for a second block, which halves the registers.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int RESIDENT_BLOCKS = 2;
#else
constexpr int RESIDENT_BLOCKS = 1;
#endif

__device__ __forceinline__ float4* quads(float* weights) { return reinterpret_cast<float4*>(weights); }

// This block's target, with its filter and motion brought into shared memory.
template <typename T>
__device__ __forceinline__ TargetContext<T> load_target(
    Frame<T> frame, const Motion* motions, Model* models, const Tables& tables, const Params& params
) {
    const Motion& own = motions[blockIdx.x];
    FOR_EACH(i, FILTER_QUADS) shared().filter[i] = quads(models[blockIdx.x].filter)[i];
    if (threadIdx.x == 0) shared().motion = own;
    frame.low = own.low, frame.gain = own.gain, frame.headroom = params.headroom;
    __syncthreads();
    return {frame, tables, params, shared().motion, models[blockIdx.x], motions};
}

template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) start_targets(
    const T* pixels, Shape shape, Motion* motions, Model* models, const Tables* tables,
    const __grid_constant__ Params params
) {
    const TargetContext<T> target = load_target<T>({shape, pixels}, motions, models, *tables, params);
    target.update_color_model({1, 1}, 1);
    target.compute_response(read(target.motion.center), read(target.motion.size));
    for (int step = 0; step < params.first_steps; step++) target.update_filter({}, params.first_rate);
    FOR_EACH(i, FILTER_QUADS)
        quads(target.model.filter)[i] = quads(target.model.first_filter)[i] = shared().filter[i];
    if (threadIdx.x == 0)
        policy::start_target(motions[blockIdx.x], target.match(SHIFTS * SHIFTS / 2), params);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) advance_targets(
    const T* pixels, Shape shape, Motion* motions, Model* models, const Tables* tables,
    const __grid_constant__ Params params, const Motion* before, float4* boxes, float* scores, bool* lost
) {
    TargetContext<T> target = load_target<T>({shape, pixels}, before, models, *tables, params);
    Motion& motion = target.motion;
    Search& search = shared().search;
    const i64 row = blockIdx.x;
    const float frame[] = {float(shape.width), float(shape.height)};
    Peak peak;
    if (threadIdx.x == 0) policy::begin_search(search, motion);
    __syncthreads();
#pragma unroll 1
    for (float2 window = read(search.window);; window = target.scan()) {
        target.compute_response(window, read(search.size));
        peak = target.find_peak(window);
        bool scans = false;
        if (threadIdx.x == 0) {
            write(search.window, window);
            write(search.peak, window + peak.shift * target.cell_size(read(search.size)));
            policy::judge_attempt(search, motion, peak.match, frame, params);
            scans = policy::plan_scan(search, motion, frame, params);
            if (!scans) policy::end_search(search, motion, frame, params);
        }
        if (!__syncthreads_or(scans)) break;
    }
    if (policy::should_resize(search, motion)) {
        target.try_sizes();
        if (threadIdx.x == 0) policy::resize(motion, shared().tried, frame, params);
    }
    if (policy::should_learn(search, motion)) {  // A confirmed attempt is the last, so its cells are at hand.
        target.update_filter(peak.shift, params.filter_rate);
        FOR_EACH(i, FILTER_QUADS) {
            const float4 fitted = shared().filter[i], first = quads(target.model.first_filter)[i];
            quads(target.model.filter)[i] = fitted + (first - fitted) * params.filter_pull;
        }
        target.update_color_model({params.target_rate, params.surroundings_rate}, params.template_rate);
    }
    if (threadIdx.x == 0) {
        const float2 corner = read(motion.last_seen) - read(motion.size) * 0.5f;
        motions[row] = motion, boxes[row] = {corner.x, corner.y, motion.size[0], motion.size[1]};
        scores[row] = fminf(search.score, 1), lost[row] = !search.found;
    }
}
