// The tracker of gpushift/ops/track/recipe.py. One block takes one target through a whole frame, with its
// cells, filter and motion in shared memory. The threads share out samples, cells, shifts, bins and rivals,
// and all make the same decisions. Thread 0 alone changes the motion.
#include "track_patches.cuh"

// Where the parabola through three values peaks, from -1 to 1.
__device__ __forceinline__ float vertex(float before, float middle, float after, float damping) {
    return clamp((after - before) / (2 * (fmaxf(2 * middle - before - after, 0) + damping)), -1, 1);
}

__device__ __forceinline__ float largest(float2 pair) { return fmaxf(fabsf(pair.x), fabsf(pair.y)); }

struct Peak {
    float2 shift;  // In cells.
    float score;
};

template <typename T>
struct Target {
    Frame<T> frame;
    const Tables& tables;
    const Tuning& tuning;
    Motion& motion;
    Model& model;
    const Motion* before;  // Every target, as the last frame left it.

    __device__ float2 cell_size(float2 size) const {
        const float margin = tuning.context * sqrtf(size.x * size.y) + tuning.padding;
        return (size + float2{margin, margin}) * (1.f / FILTER);
    }

    __device__ float match(int shift) const {
        const float response = fmaxf(shared().response[shift], 0), weight = tuning.filter_weight;
        return exp2f(weight * log2f(response) + (1 - weight) * log2f(shared().blurred[shift]));
    }

    __device__ float fused(int shift) const {
        return shared().response[shift] +
               tuning.colour_share * (shared().blurred[shift] - shared().response[shift]);
    }

    // Fill `cells`, the filter's `response` and the `blurred` back-projection.
    __device__ __forceinline__ void look(float2 centre) const {
        Shared& s = shared();
        describe(frame, tables, tuning, model.colours, centre, cell_size(motion.size), GRID, s.cells);
#pragma unroll 1
        for (int quad = 0; quad < QUADS; quad++) {
            float4 mean = {};
            FOR_EACH(cell, GRID * GRID) mean = mean + s.cells[cell * QUADS + quad];
            mean = block_sum(mean) * (1.f / (GRID * GRID));
            FOR_EACH(cell, GRID * GRID) s.cells[cell * QUADS + quad] = s.cells[cell * QUADS + quad] - mean;
        }
        __syncthreads();
        FOR_EACH(shift, SHIFTS * SHIFTS) {
            const float* corner = s.likeness + shift / SHIFTS * GRID + shift % SHIFTS;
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

    // Strike rivals' claims out of `ranks`, a map around `centre`, and give the best place that is left.
    __device__ __forceinline__ Best best_unclaimed(float2 centre, float2 pitch, int columns, int rows) {
        const float2 size = before[blockIdx.x].size, heading = motion.place + motion.velocity;
        const float2 reach = size * tuning.claim, per_box = {1 / size.x, 1 / size.y};
        const bool apart = before[blockIdx.x].apart;
        bool crowded = false, crossing = false;
        __syncthreads();
        FOR_EACH(row, gridDim.x) {
            const Motion& other = before[row];
            const float2 place = other.place + other.velocity, ratio = other.size * per_box;
            const float unlike = fmaxf(largest(ratio), 1 / fminf(ratio.x, ratio.y));
            if (row == blockIdx.x || unlike > tuning.rival_size) continue;
            const float gap = largest((place - heading) * per_box);
            crowded |= gap < tuning.claim;
            if (!apart || !other.apart) continue;
            const float speed = largest((other.velocity - motion.velocity) * per_box);
            crossing |= gap < tuning.crossing_reach && speed > tuning.crossing_speed;
            const float lead = other.standing - motion.standing;
            const bool outranks = lead > 0 || (lead == 0 && row < blockIdx.x);
            if (other.standing < 0 || (gap < tuning.claim && !outranks)) continue;
            const float2 middle = from_middle(0, 0, columns, rows);
            const float2 low = place - centre - reach, high = place - centre + reach;
            const int left = clamp(ceilf(low.x / pitch.x - middle.x), 0, columns);
            const int right = clamp(floorf(high.x / pitch.x - middle.x) + 1, 0, columns);
            const int top = clamp(ceilf(low.y / pitch.y - middle.y), 0, rows);
            const int bottom = clamp(floorf(high.y / pitch.y - middle.y) + 1, 0, rows);
#pragma unroll 1
            for (int y = top; y < bottom; y++)
#pragma unroll 1
                for (int x = left; x < right; x++) atomicExch(&shared().ranks[y * columns + x], -infinity());
        }
        crowded = __syncthreads_or(crowded), crossing = __syncthreads_or(crossing);
        if (threadIdx.x == 0) motion.apart = apart || !crowded, motion.crossing = crossing;
        return block_best(columns * rows);
    }

    __device__ __forceinline__ Peak locate(float2 centre) {
        FOR_EACH(i, SHIFTS * SHIFTS) {
            const float weight = tables.peak_weights[i];
            const bool peak = weight > 0 && fused(i) >= fmaxf(fused(i - 1), fused(i + 1)) &&
                              fused(i) >= fmaxf(fused(i - SHIFTS), fused(i + SHIFTS));
            shared().ranks[i] = peak ? fused(i) * weight : -infinity();
        }
        const Best best = best_unclaimed(centre, cell_size(motion.size), SHIFTS, SHIFTS);
        if (best.rank == -infinity()) return {};
        const int i = best.index;
        const float2 fine = {
            vertex(fused(i - 1), fused(i), fused(i + 1), TINY),
            vertex(fused(i - SHIFTS), fused(i), fused(i + SHIFTS), TINY)
        };
        return {from_middle(i % SHIFTS, i / SHIFTS, SHIFTS, SHIFTS) + fine, match(i) / motion.usual};
    }

    // The place near the target, or in this attempt's part of the frame, that looks most like it.
    __device__ __forceinline__ float2 scan(int attempt) {
        Shared& s = shared();
        const float2 pitch = motion.size * SCAN_PITCH;
        float2 centre = motion.place + motion.velocity;
        const float reach = fminf(tuning.near_reach + tuning.near_growth * motion.unsure, tuning.near_limit);
        float2 extent = motion.size * (2 * reach);
        if (attempt != NEAR) {
            const int part = tables.first_part[attempt] + tables.pace[attempt] * motion.unsure;
            const float parts = tables.parts[attempt];
            const int across = ceilf(fmaxf(parts, frame.width / (tuning.scan_limit * pitch.x)));
            const int down = ceilf(fmaxf(parts, frame.height / (tuning.scan_limit * pitch.y)));
            extent = {float(frame.width) / across, float(frame.height) / down};
            centre = extent * float2{part % across + 0.5f, part / across % down + 0.5f};
        }
        float4 moments = {};
        FOR_EACH(i, THUMBNAIL * THUMBNAIL) {
            const float* pixel = model.thumbnail + 3 * i;
            const float4 colour = {pixel[0], pixel[1], pixel[2], 0};
            s.small[i] = (colour * 2 + float4{0, 0, 0, 1}) * tables.scan_weights[i];
            moments = (colour + float4{0, 0, 0, dot(colour, colour)}) * tables.scan_weights[i];
        }
        moments = block_sum(moments);
        const float variance =
            moments.w - moments.x * moments.x - moments.y * moments.y - moments.z * moments.z;
        const float colour_weight = tuning.scan_colour_weight * (variance + tuning.least_variance);
        const int columns = extent.x / pitch.x + SCAN_ROUNDING, rows = extent.y / pitch.y + SCAN_ROUNDING;
        float2 place = centre;
        float highest = -infinity();
        for (int top = 0; top < rows; top += TILE)
            for (int left = 0; left < columns; left += TILE) {
                const int across = min(TILE, columns - left), down = min(TILE, rows - top);
                const int wide = across + THUMBNAIL - 1, tall = down + THUMBNAIL - 1;
                const float2 middle =
                    centre + pitch * float2{left + (across - columns) / 2.f, top + (down - rows) / 2.f};
                FOR_EACH(i, wide * tall) {
                    float4 colour = frame.sample(middle, pitch, from_middle(i % wide, i / wide, wide, tall));
                    colour.w = 0;
                    colour.w = colour_weight * likeness(colour, model.colours, tuning) - dot(colour, colour);
                    s.cells[i] = colour;
                }
                __syncthreads();
                FOR_EACH(i, across * down)
                    s.ranks[i] =
                        correlation<THUMBNAIL, 1>(s.cells + i / across * wide + i % across, wide, s.small);
                const Best best = best_unclaimed(middle, pitch, across, down);
                if (best.rank > highest) {
                    highest = best.rank;
                    place =
                        middle + pitch * from_middle(best.index % across, best.index / across, across, down);
                }
            }
        return place;
    }

    __device__ __forceinline__ void resize() {
        Shared& s = shared();
        FOR_EACH(quad, QUADS) {  // Taken out, so that only the pattern counts.
            float4 total = {};
#pragma unroll 4
            for (int i = 0; i < FILTER * FILTER; i++) total = total + s.filter[i * QUADS + quad];
            s.filter_means[quad] = total * (1.f / (FILTER * FILTER));
        }
#pragma unroll 1
        for (int trial = 0; trial < TRIALS; trial++) {
            const float2 size = motion.size * tables.trials[trial];
            describe(frame, tables, tuning, nullptr, motion.place, cell_size(size), FILTER, s.small);
            const int own = threadIdx.x;
            const float product =
                own < FILTER_QUADS ? dot(s.small[own], s.filter[own] - s.filter_means[own % QUADS]) : 0;
            const float tried = block_sum({product}).x;
            if (own == 0) s.tried[trial] = tried;
        }
        if (threadIdx.x) return;
        const auto step = [&](int less, int more) {
            const float* tried = s.tried;
            return tuning.size_step * vertex(tried[less], tried[SAME], tried[more], tuning.size_damping);
        };
        const float2 old = motion.size;
        const float scale = tuning.scale_rate * step(SMALLER, LARGER);
        const float aspect = tuning.aspect_rate * step(TALLER, WIDER) -
                             tuning.aspect_pull * logf(old.x / old.y / motion.first_aspect);
        motion.size.x = clamp(
            old.x * expf(scale + aspect), fminf(old.x, tuning.smallest_side), fmaxf(old.x, frame.width)
        );
        motion.size.y = clamp(
            old.y * expf(scale - aspect), fminf(old.y, tuning.smallest_side), fmaxf(old.y, frame.height)
        );
    }

    // Move the filter towards a response that peaks at `shift` and is 0 elsewhere.
    __device__ __forceinline__ void fit(float2 shift, float rate) const {
        Shared& s = shared();
        const int own = threadIdx.x;
        float slope = 0, change = 0;
        FOR_EACH(i, SHIFTS * SHIFTS) {
            const float2 off =
                (from_middle(i % SHIFTS, i / SHIFTS, SHIFTS, SHIFTS) - shift) * (1 / tuning.peak_width);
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
        const float length = rate * totals.x / (totals.y + tuning.damping * totals.x + TINY);
        if (own < FILTER_QUADS) s.filter[own] = s.filter[own] + s.small[own] * length;
        if (own < SHIFTS * SHIFTS) s.response[own] += length * change;
        __syncthreads();
    }

    // Blend what is in and around the box into the two histograms and the thumbnail.
    __device__ __forceinline__ void survey(float2 colour_rates, float thumbnail_rate) const {
        constexpr int MIDDLE = THUMBNAIL * POOL;
        Shared& s = shared();
        const float2 pitch = motion.size * (1.f / SURVEY_PER_BOX);
        FOR_EACH(i, 2 * BINS) s.votes[i] = 0;
        __syncthreads();
        float4 totals = {};
        FOR_EACH(i, SURVEY * SURVEY) {
            const float2 steps = from_middle(i % SURVEY, i / SURVEY, SURVEY, SURVEY),
                         place = motion.place + steps * pitch;
            const float4 colour = frame.sample(motion.place, pitch, steps);
            const u32 x = i % SURVEY - THUMBNAIL_MARGIN, y = i / SURVEY - THUMBNAIL_MARGIN;
            if (x < MIDDLE && y < MIDDLE) s.cells[y * MIDDLE + x] = colour;
            if (place.x < 0 || place.y < 0 || place.x > frame.width || place.y > frame.height) continue;
            const float2 votes = tables.zones[i];
            if (votes.x) atomicAdd(&s.votes[2 * colour_bin(colour)], int(votes.x));
            if (votes.y) atomicAdd(&s.votes[2 * colour_bin(colour) + 1], int(votes.y));
            totals.x += votes.x, totals.y += votes.y;
        }
        totals = block_sum(totals);
        const float2 share = {1 / fmaxf(totals.x, 1), 1 / fmaxf(totals.y, 1)};
        FOR_EACH(bin, BINS) {
            const float2 shares =
                float2{float(s.votes[2 * bin]), float(s.votes[2 * bin + 1])} * share + float2{TINY, TINY};
            model.colours[bin] = model.colours[bin] + (shares - model.colours[bin]) * colour_rates;
        }
        FOR_EACH(i, THUMBNAIL * THUMBNAIL * 3) {
            const float* corner = &s.cells[(i / 3 / THUMBNAIL * MIDDLE + i / 3 % THUMBNAIL) * POOL].x + i % 3;
            float total = 0;
            for (int k = 0; k < POOL * POOL; k++) total += corner[4 * (k / POOL * MIDDLE + k % POOL)];
            model.thumbnail[i] += thumbnail_rate * (total / (POOL * POOL) - model.thumbnail[i]);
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
__device__ __forceinline__ Target<T> loaded(
    Frame<T> frame, const Motion* motions, Model* models, const Tables& tables, const Tuning& tuning
) {
    const Motion& own = motions[blockIdx.x];
    FOR_EACH(i, FILTER_QUADS) shared().filter[i] = quads(models[blockIdx.x].filter)[i];
    if (threadIdx.x == 0) shared().motion = own;
    frame.low = own.low, frame.gain = own.gain, frame.headroom = tuning.headroom;
    __syncthreads();
    return {frame, tables, tuning, shared().motion, models[blockIdx.x], motions};
}

template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) start_targets(
    const T* pixels, Shape shape, Motion* motions, Model* models, const Tables* tables,
    const __grid_constant__ Tuning tuning
) {
    const Target<T> target = loaded<T>({shape, pixels}, motions, models, *tables, tuning);
    target.survey({1, 1}, 1);
    target.look(target.motion.place);
    for (int step = 0; step < tuning.first_steps; step++) target.fit({}, tuning.first_rate);
    FOR_EACH(i, FILTER_QUADS)
        quads(target.model.filter)[i] = quads(target.model.first_filter)[i] = shared().filter[i];
    if (threadIdx.x == 0)
        motions[blockIdx.x].usual =
            fmaxf(tuning.first_usual * target.match(SHIFTS * SHIFTS / 2), tuning.least_usual);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) advance_targets(
    const T* pixels, Shape shape, Motion* motions, Model* models, const Tables* tables,
    const __grid_constant__ Tuning tuning, const Motion* before, float4* boxes, float* scores, bool* lost
) {
    Target<T> target = loaded<T>({shape, pixels}, before, models, *tables, tuning);
    Motion& motion = target.motion;
    const i64 row = blockIdx.x;
    const int unsure = motion.unsure, width = shape.width, height = shape.height;
    const bool seen = motion.standing >= 0;
    float2 place = motion.place + motion.velocity;
    Peak peak;
    float score = 0;
    bool found = false, sure = false;
#pragma unroll 1
    for (int attempt = 0; attempt < RESIZED + !found && !sure; attempt++) {
        if (attempt == RESIZED) {
            if (threadIdx.x == 0) motion.size = motion.size * tables->other_sizes[unsure % OTHER_SIZES];
            __syncthreads();
        }
        const float2 centre = attempt ? target.scan(attempt) : place;
        const float2 room = {fminf(centre.x, width - centre.x), fminf(centre.y, height - centre.y)};
        // What the frame's edge cuts off could be of any size.
        const bool cut_off = 2 * room.x < motion.size.x || 2 * room.y < motion.size.y;
        if (attempt == RESIZED && __syncthreads_or(cut_off)) break;
        target.look(centre);
        peak = target.locate(centre);
        const float needed = attempt || seen ? fmaxf(tables->needed[attempt], score * tuning.jump_margin)
                                             : tuning.regain_score;
        if (peak.score >= needed || !attempt) score = peak.score;
        if (peak.score >= needed) {
            place = centre + peak.shift * target.cell_size(motion.size), found = true;
            sure = peak.score >= tuning.confirm_score || !(attempt || unsure);
        }
        __syncthreads();
    }
    if (threadIdx.x == 0) {
        const auto move = [&](float& now, float& velocity, float next, float size, int length) {
            const float heading = now + velocity, surprise = next - heading;
            const bool steady = found && seen && fabsf(surprise) < tuning.near_reach * size;
            const float trust = steady && motion.crossing ? tuning.crossing_trust : 1;
            now = clamp(heading + trust * surprise, -tuning.overhang * size, length + tuning.overhang * size);
            if (steady) velocity += tuning.velocity_rate * trust * trust * surprise;
            else if (!motion.crossing) velocity *= tuning.coasting;
        };
        if (!found) motion.size = before[row].size;
        move(motion.place.x, motion.velocity.x, place.x, motion.size.x, width);
        move(motion.place.y, motion.velocity.y, place.y, motion.size.y, height);
        motion.standing = found ? score : -1;
        if (found) {
            const float rate = sure ? tuning.usual_rate : tuning.unsure_rate;
            motion.seen = motion.place;
            motion.usual = fmaxf(motion.usual * (1 + rate * (score - 1)), tuning.least_usual);
        }
        motion.unsure = sure ? 0 : unsure % MAX_UNSURE + 1;
        scores[row] = fminf(score, 1), lost[row] = !found;
    }
    __syncthreads();
    if (found && !motion.crossing) target.resize();
    if (sure && !motion.crossing) {
        target.fit(peak.shift, tuning.filter_rate);
        FOR_EACH(i, FILTER_QUADS) {
            const float4 fitted = shared().filter[i], first = quads(target.model.first_filter)[i];
            quads(target.model.filter)[i] = fitted + (first - fitted) * tuning.filter_pull;
        }
        target.survey({tuning.target_rate, tuning.surroundings_rate}, tuning.thumbnail_rate);
    }
    if (threadIdx.x == 0) {
        const float2 corner = motion.seen - motion.size * 0.5f;
        motions[row] = motion, boxes[row] = {corner.x, corner.y, motion.size.x, motion.size.y};
    }
}
