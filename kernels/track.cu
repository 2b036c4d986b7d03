// The tracker of gpushift/ops/track/config.py. One block takes one target through a whole frame, with its
// cells, filter and motion in shared memory. The threads share out samples, cells, shifts, bins and
// neighbours. Thread 0 makes the decisions. The blocks along y only help to scan for a lost target.
#include "track_features.cuh"
#include "track_policy.cuh"

__device__ __forceinline__ float2 read(const float (&pair)[2]) { return {pair[0], pair[1]}; }
__device__ __forceinline__ void write(float (&pair)[2], float2 value) {
    pair[0] = value.x, pair[1] = value.y;
}

__device__ __forceinline__ float4* quads(float* values) { return reinterpret_cast<float4*>(values); }

// The best that one block found in a scan.
struct Place {
    float rank;
    int tile;
    float x, y;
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

    __device__ float fused(int shift) const {
        return shared().response[shift] +
               params.color_weight * (shared().blurred[shift] - shared().response[shift]);
    }

    // Fill `cells`, the filter's `response` and the `blurred` back-projection.
    __device__ __forceinline__ void compute_response(float2 center, float2 size) const {
        Shared& s = shared();
        compute_features(frame, tables, params, model.histograms, center, cell_size(size), GRID, s.cells);
        const int own = thread_index(), quad = own % QUADS, first = own < STRIDE ? own : WINDOW_QUADS;
        float4 mean = {};
#pragma unroll 2
        for (int i = first; i < WINDOW_QUADS; i += STRIDE) mean = mean + s.cells[i];
        mean = sum_by_quad(mean, quad) * (1.f / (GRID * GRID));
#pragma unroll 2
        for (int i = first; i < WINDOW_QUADS; i += STRIDE) s.cells[i] = s.cells[i] - mean;
        __syncthreads();
        const float response = correlate_cells(s.filter);
        FOR_EACH(shift, SHIFTS * SHIFTS) {
            const float* corner = s.back_projection + shift / SHIFTS * GRID + shift % SHIFTS;
            float blurred = 0;
#pragma unroll 1
            for (int y = 0; y < FILTER; y++)
#pragma unroll 2
                for (int x = 0; x < FILTER; x++)
                    blurred += tables.window[y] * tables.window[x] * corner[y * GRID + x];
            s.response[shift] = response, s.blurred[shift] = blurred;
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
            if (!policy::is_excluded(shared().search, flags)) continue;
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
        Best best = {-infinity(), 0};
        FOR_EACH(i, columns * rows) best.offer(shared().ranks[i], i);
        return block_best(best);
    }

    // This thread's quad of the cells under the filter at `shift`, weighted, with mean 0 and length 1.
    __device__ __forceinline__ float4 compute_pattern(float2 shift) const {
        Shared& s = shared();
        const int own = min(thread_index(), FILTER_QUADS - 1), cell = own / QUADS;
        const float x = clamp(shift.x + SHIFTS / 2, 0, SHIFTS - 1),
                    y = clamp(shift.y + SHIFTS / 2, 0, SHIFTS - 1);
        const int left = min(int(x), SHIFTS - 2), top = min(int(y), SHIFTS - 2);
        const float4* at =
            s.cells + ((top + cell / FILTER) * GRID + left + cell % FILTER) * QUADS + own % QUADS;
        const float4 upper = at[0] + (at[QUADS] - at[0]) * (x - left);
        const float4 lower = at[GRID * QUADS] + (at[(GRID + 1) * QUADS] - at[GRID * QUADS]) * (x - left);
        const float weight = threadIdx.x < FILTER_QUADS ? tables.pattern_weights[cell] : 0;
        float4 value = upper + (lower - upper) * (y - top);
        value = (value - sum_by_quad(value * (weight * weight), own % QUADS)) * weight;
        return value * rsqrtf(block_sum({dot(value, value)}).x + MIN_VARIANCE);
    }

    // Judge the best peak of the window at `center`, whose response is at hand. Thread 0 has the result.
    __device__ __forceinline__ void judge_peak(float2 center, const float* frame_size) {
        Shared& s = shared();
        const float* weights = tables.peak_weights + (s.search.verdict == MATCHED) * SHIFTS * SHIFTS;
        FOR_EACH(i, SHIFTS * SHIFTS) {
            const bool peak = weights[i] > 0 && fused(i) >= fmaxf(fused(i - 1), fused(i + 1)) &&
                              fused(i) >= fmaxf(fused(i - SHIFTS), fused(i + SHIFTS));
            s.ranks[i] = peak ? fused(i) * weights[i] : -infinity();
        }
        const float2 pitch = cell_size(read(s.search.size));
        const Best best = find_best_allowed(center, pitch, SHIFTS, SHIFTS);
        float2 shift = {};
        float cues[4] = {};
        if (best.rank != -infinity()) {
            const int i = best.index, own = min(thread_index(), FILTER_QUADS - 1);
            shift = from_middle(i % SHIFTS, i / SHIFTS, SHIFTS, SHIFTS) +
                    float2{
                        policy::fit_parabola(fused(i - 1), fused(i), fused(i + 1), TINY),
                        policy::fit_parabola(fused(i - SHIFTS), fused(i), fused(i + SHIFTS), TINY)
                    };
            const float4 pattern = compute_pattern(shift);
            const float4 reference = quads(model.reference)[own], recent = quads(model.recent)[own];
            const float4 products = {
                dot(pattern, reference), dot(reference, reference), dot(pattern, recent), dot(recent, recent)
            };
            const float4 sums = block_sum(products * (threadIdx.x < FILTER_QUADS));
            cues[RESPONSE] = s.response[i], cues[COLOR] = s.blurred[i];
            cues[REFERENCE] = sums.x * rsqrtf(sums.y + MIN_VARIANCE);
            cues[RECENT] = sums.z * rsqrtf(sums.w + MIN_VARIANCE);
        }
        if (threadIdx.x == 0) {
            write(s.search.window, center), write(s.search.peak, center + shift * pitch);
            policy::judge_attempt(s.search, motion, cues, frame_size, params);
        }
    }

    // The place in the search's area that best matches the template and the colours.
    // This block takes every `step`th tile from `first`.
    __device__ __forceinline__ Place scan(int first, int step) {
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
        const float color_weight = params.scan_color_weight * (variance + MIN_VARIANCE);
        const int columns = extent.x / pitch.x + SCAN_ROUNDING, rows = extent.y / pitch.y + SCAN_ROUNDING;
        const int tiles_across = (columns + TILE - 1) / TILE,
                  tiles = tiles_across * ((rows + TILE - 1) / TILE);
        Place place = {-infinity(), first, center.x, center.y};
#pragma unroll 1
        for (int tile = first; tile < tiles; tile += step) {
            const int left = tile % tiles_across * TILE, top = tile / tiles_across * TILE;
            const int across = min(TILE, columns - left), down = min(TILE, rows - top);
            const int runs = (down + SCAN_RUN - 1) / SCAN_RUN, wide = across + TEMPLATE - 1,
                      tall = down + TEMPLATE - 1;
            const float2 middle =
                center + pitch * float2{left + (across - columns) / 2.f, top + (down - rows) / 2.f};
            FOR_EACH(i, wide * (runs * SCAN_RUN + TEMPLATE - 1)) {
                float4 color = frame.sample(middle, pitch, from_middle(i % wide, i / wide, wide, tall));
                color.w = 0;
                color.w = color_weight * back_projection(color, model.histograms, params) - dot(color, color);
                s.cells[i] = color;
            }
            __syncthreads();
            FOR_EACH(i, across * runs) {
                const int x = i % across, y = i / across * SCAN_RUN;
                float totals[SCAN_RUN] = {};
#pragma unroll 1
                for (int k = 0; k < TEMPLATE; k++)
                    correlate_column<TEMPLATE>(
                        s.cells + y * wide + x + k, wide, s.small + k, TEMPLATE, totals
                    );
                for (int k = 0; k < SCAN_RUN; k++) s.ranks[(y + k) * across + x] = totals[k];
            }
            const Best best = find_best_allowed(middle, pitch, across, down);
            if (best.rank > place.rank) {
                const float2 at =
                    middle + pitch * from_middle(best.index % across, best.index / across, across, down);
                place = {best.rank, tile, at.x, at.y};
            }
        }
        return place;
    }

    // A target's blocks share out its FAR and RESIZED scans, if it is lost. True in the last one to finish,
    // which goes on alone. No block waits for another.
    __device__ __forceinline__ bool share_scans(Place* places, const float* frame_size) {
        Search& search = shared().search;
        const bool leads = threadIdx.x == 0;
        if (leads) search.attempt = NEAR;
#pragma unroll 1
        for (int turn = 0; __syncthreads_or(leads && policy::plan_scan(search, motion, frame_size, params));
             turn++) {
            const Place place = scan(blockIdx.y, gridDim.y);
            if (leads) places[turn * gridDim.y + blockIdx.y] = place;
            __syncthreads();
        }
        bool is_last = false;
        if (leads) {
            int* arrivals = reinterpret_cast<int*>(model.arrivals);
            __threadfence();
            is_last = atomicAdd(arrivals, 1) == gridDim.y - 1;
            __threadfence();
            if (is_last) *arrivals = 0;
        }
        return __syncthreads_or(is_last);
    }

    // The centre of this attempt's window.
    __device__ __forceinline__ float2 find_window(const volatile Place* places) {
        const int turn = shared().search.attempt - FAR;
        if (turn < 0 || gridDim.y == 1) {
            const Place place = scan(0, 1);
            return {place.x, place.y};
        }
        places += turn * gridDim.y;
        Best best = {-infinity(), 0};
        FOR_EACH(i, gridDim.y) best.offer(places[i].rank, places[i].tile);
        const int block = block_best(best).index % gridDim.y;
        return {places[block].x, places[block].y};
    }

    __device__ __forceinline__ void try_sizes() {
        Shared& s = shared();
        const int own = thread_index();
#pragma unroll 1
        for (int trial = 0; trial < TRIALS; trial++) {
            const float2 size = read(motion.size) * tables.trials[trial];
            compute_features(
                frame, tables, params, nullptr, read(motion.center), cell_size(size), FILTER, s.small
            );
            const bool has_quad = own < FILTER_QUADS;
            float4 value = has_quad ? s.small[own] : float4{}, sums = {};
            value = value - sum_by_quad(value, own % QUADS) * (1.f / (FILTER * FILTER));
            if (has_quad) sums = {dot(value, s.filter[own]), dot(value, value) * tables.focus[own / QUADS]};
            sums = block_sum(sums);
            if (own == 0) s.tried[trial] = sums.x, s.trial_energies[trial] = sums.y + MIN_VARIANCE;
        }
    }

    // Move the filter towards a response that peaks at `shift` and is 0 elsewhere.
    __device__ __forceinline__ void update_filter(float2 shift, float rate) const {
        Shared& s = shared();
        const int own = thread_index();
        float slope = 0;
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
        const float change = correlate_cells(s.small);
        const float4 totals = block_sum({slope, change * change});
        const float length = rate * totals.x / (totals.y + params.damping * totals.x + TINY);
        if (own < FILTER_QUADS) s.filter[own] = s.filter[own] + s.small[own] * length;
        if (own < SHIFTS * SHIFTS) s.response[own] += length * change;
        __syncthreads();
    }

    // Blend the pattern at `shift` into the templates, and store the window, as the search plans.
    __device__ __forceinline__ void remember(float2 shift) const {
        const Search& search = shared().search;
        const float4 pattern = compute_pattern(shift);
        if (threadIdx.x < FILTER_QUADS) {
            float4 &reference = quads(model.reference)[threadIdx.x],
                   &recent = quads(model.recent)[threadIdx.x];
            reference = reference + (pattern - reference) * search.reference_rate;
            recent = recent + (pattern - recent) * search.recent_rate;
        }
        if (const int slot = search.stored; slot >= 0) {
            FOR_EACH(i, WINDOW_QUADS) quads(model.memory)[slot * WINDOW_QUADS + i] = shared().cells[i];
            if (threadIdx.x == 0) model.memory_shifts[slot] = shift;
        }
        __syncthreads();
    }

    // Fill `cells` and `response` from the remembered window that the search plans. Gives its shift.
    __device__ __forceinline__ float2 recall() const {
        static_assert(DIRECTIONS == 8, "mirroring takes direction k to 4 - k");
        Shared& s = shared();
        const int slot = s.search.replayed;
        const bool mirrored = s.search.mirrored;
        FOR_EACH(cell, GRID * GRID) {
            const int source = mirrored ? cell + GRID - 1 - 2 * (cell % GRID) : cell;
            const float4* kept = quads(model.memory) + slot * WINDOW_QUADS + source * QUADS;
            const float4 low = kept[0], high = kept[1], color = kept[2];
            s.cells[cell * QUADS] = mirrored ? float4{high.x, low.w, low.z, low.y} : low;
            s.cells[cell * QUADS + 1] = mirrored ? float4{low.x, high.w, high.z, high.y} : high;
            s.cells[cell * QUADS + 2] = color;
        }
        __syncthreads();
        const float response = correlate_cells(s.filter);
        FOR_EACH(shift, SHIFTS * SHIFTS) s.response[shift] = response;
        return model.memory_shifts[slot] * float2{mirrored ? -1.f : 1.f, 1};
    }

    // Blend what is in and around the box into the two histograms and the template.
    // Gives the means of the back-projection from before that, for the outline.
    __device__ __forceinline__ float4 update_color_model(float2 color_rates, float template_rate) const {
        constexpr int MIDDLE = TEMPLATE * POOL;
        Shared& s = shared();
        const float2 pitch = read(motion.size) * (1.f / CONTEXT_PER_BOX);
        FOR_EACH(i, 2 * BINS) s.votes[i] = 0;
        __syncthreads();
        float4 totals = {}, means = {};
        FOR_EACH(i, CONTEXT * CONTEXT) {
            const float2 steps = from_middle(i % CONTEXT, i / CONTEXT, CONTEXT, CONTEXT),
                         place = read(motion.center) + steps * pitch;
            const float4 color = frame.sample(read(motion.center), pitch, steps);
            means = means + reinterpret_cast<const float4*>(tables.outline)[i] *
                                back_projection(color, model.histograms, params);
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
        return block_sum(means);
    }
};

// Only the largest cards have the shared memory for a second block, which halves the registers.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int RESIDENT_BLOCKS = 2;
#else
constexpr int RESIDENT_BLOCKS = 1;
#endif

// This block's target, with its filter and motion brought into shared memory.
template <typename T>
__device__ __forceinline__ TargetContext<T> load_target(
    Frame<T> frame, const Motion* motions, Model* models, const Tables& tables, const Params& params
) {
    const Motion& own = motions[blockIdx.x];
    FOR_EACH(i, FILTER_QUADS) shared().filter[i] = quads(models[blockIdx.x].filter)[i];
    if (threadIdx.x == 0) shared().motion = own;
    frame.low = own.low, frame.gain = own.gain;
    __syncthreads();
    return {frame, tables, params, shared().motion, models[blockIdx.x], motions};
}

template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) start_targets(
    const T* pixels, Shape shape, Motion* motions, Model* models, const Tables* tables,
    const __grid_constant__ Params params
) {
    const TargetContext<T> target = load_target<T>({shape, pixels}, motions, models, *tables, params);
    if (threadIdx.x == 0) policy::start_target(shared().search, motions[blockIdx.x], params);
    target.update_color_model({1, 1}, 1);
    target.compute_response(read(target.motion.center), read(target.motion.size));
#pragma unroll 1
    for (int step = 0; step < FIRST_STEPS; step++) target.update_filter({}, FIRST_RATE);
    target.remember({});
    FOR_EACH(i, FILTER_QUADS) quads(target.model.filter)[i] = shared().filter[i];
}

// A row of five floats a detection, and three a candidate.
template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) compare_targets(
    const T* pixels, Shape shape, const Motion* motions, Model* models, const Tables* tables,
    const __grid_constant__ Params params, const float* detections, int count, float* candidates
) {
    TargetContext<T> target = load_target<T>({shape, pixels}, motions, models, *tables, params);
    Search& search = shared().search;
    const float frame[] = {float(shape.width), float(shape.height)};
    Best last = {1, -1};  // A rank is minus a distance.
#pragma unroll 1
    for (int place = 0; place < CANDIDATES; place++) {
        Best nearest = {-MAX_DISTANCE, -1};
        FOR_EACH(i, count) {
            const float rank = -policy::measure_distance(target.motion, detections + 5 * i, params);
            if (rank < last.rank || (rank == last.rank && i > last.index)) nearest.offer(rank, i);
        }
        last = block_best(nearest);
        if (last.index >= 0) {
            if (threadIdx.x == 0)
                policy::begin_search(search, target.motion, MATCHED, detections + 5 * last.index, params);
            __syncthreads();
            const float2 window = read(search.window);
            target.compute_response(window, read(search.size));
            target.judge_peak(window, frame);
        }
        if (threadIdx.x == 0) {
            float* out = candidates + 3 * ((i64)blockIdx.x * CANDIDATES + place);
            out[0] = last.index, out[1] = -last.rank, out[2] = last.index >= 0 ? search.match : 0;
        }
    }
}

// `assigned` has five floats a target, or is null if no detector ran.
template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) advance_targets(
    const T* pixels, Shape shape, Motion* motions, Model* models, const Tables* tables,
    const __grid_constant__ Params params, const Motion* before, const float* assigned, Place* places,
    float4* boxes, float* scores, bool* lost
) {
    TargetContext<T> target = load_target<T>({shape, pixels}, before, models, *tables, params);
    Motion& motion = target.motion;
    Search& search = shared().search;
    const i64 row = blockIdx.x;
    const float frame[] = {float(shape.width), float(shape.height)},
                *detection = assigned ? assigned + 5 * row : nullptr;
    const float verdict = assigned ? detection[4] : NO_DETECTOR;
    if (gridDim.y > 1) {
        places += row * (RESIZED - NEAR) * gridDim.y;
        if (threadIdx.x == 0) policy::begin_search(search, motion, verdict, detection, params);
        if (!target.share_scans(places, frame)) return;
    }
    if (threadIdx.x == 0) policy::begin_search(search, motion, verdict, detection, params);
    __syncthreads();
    // The last turn may only bring back the best window's cells, so that their code is there once.
    bool has_ended = false;
#pragma unroll 1
    for (float2 window = read(search.window);;
         window = has_ended ? read(search.window) : target.find_window(places)) {
        target.compute_response(window, read(search.size));
        if (has_ended) break;
        target.judge_peak(window, frame);
        if (threadIdx.x == 0) {
            has_ended = !policy::plan_scan(search, motion, frame, params);
            if (has_ended) policy::end_search(search, motion, frame, params);
        }
        has_ended = __syncthreads_or(has_ended);
        if (has_ended && !(policy::should_learn(motion, frame) && search.attempt > 0 && !search.jumped))
            break;
    }
    if (policy::should_learn(motion, frame)) {
        const float2 pitch = target.cell_size(read(search.size)),
                     offset = read(motion.center) - read(search.window);
        const bool resizes = policy::should_resize(search, motion, frame);
        if (resizes) target.try_sizes();
        __syncthreads();
        if (threadIdx.x == 0) {
            if (resizes) policy::resize(motion, shared().tried, shared().trial_energies, frame, params);
            policy::plan_learning(search, motion, params);
        }
        float2 shift = {offset.x / pitch.x, offset.y / pitch.y};
#pragma unroll 1
        for (bool is_replay = false;; is_replay = true) {
            target.update_filter(shift, params.filter_rate);
            if (is_replay) break;
            target.remember(shift);
            shift = target.recall();
        }
        FOR_EACH(i, FILTER_QUADS) quads(target.model.filter)[i] = shared().filter[i];
        const float4 found =
            target.update_color_model({params.target_rate, params.surroundings_rate}, params.scan_rate);
        const float means[] = {found.x, found.y, found.z, found.w};
        if (threadIdx.x == 0) policy::follow_outline(search, motion, means, frame, params);
    }
    if (threadIdx.x == 0) {
        const float2 corner = read(motion.last_seen) - read(motion.size) * 0.5f;
        motions[row] = motion, boxes[row] = {corner.x, corner.y, motion.size[0], motion.size[1]};
        scores[row] = search.score, lost[row] = motion.score == LOST;
    }
}
