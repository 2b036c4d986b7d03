// gpushift/ops/track/policy.py, function for function. The reasons are there.
// One thread calls the functions that write to a record.
namespace policy {

__device__ __forceinline__ float predict(const Motion& motion, int axis) {
    return motion.center[axis] + motion.velocity[axis];
}

__device__ __forceinline__ float fit_parabola(float before, float middle, float after, float damping) {
    const float curvature = fmaxf(2 * middle - before - after, 0) + damping;
    return fminf(fmaxf((after - before) / (2 * curvature), -1), 1);
}

__device__ __forceinline__ float combine_cues(float response, float color, const Params& params) {
    return exp2f(
        params.filter_weight * log2f(fmaxf(response, 0)) + (1 - params.filter_weight) * log2f(color)
    );
}

__device__ __forceinline__ void start_target(Motion& motion, float match, const Params& params) {
    motion.mean_match = fmaxf(params.first_match * match, params.min_match);
}

__device__ __forceinline__ int relate_neighbor(
    const Motion& own, const Motion& other, bool is_older, const Params& params
) {
    float size_ratio = 0, gap = 0, speed = 0;
    for (int axis = 0; axis < 2; axis++) {
        const float ratio = __fdividef(other.size[axis], own.size[axis]);
        size_ratio = fmaxf(size_ratio, fmaxf(ratio, __fdividef(1, ratio)));
        gap = fmaxf(gap, __fdividef(fabsf(predict(other, axis) - predict(own, axis)), own.size[axis]));
        speed = fmaxf(speed, __fdividef(fabsf(other.velocity[axis] - own.velocity[axis]), own.size[axis]));
    }
    if (size_ratio > params.max_size_ratio) return 0;
    const bool overlaps = gap < params.exclusion_radius;
    int flags = overlaps ? OVERLAPS : 0;
    if (!(own.is_distinct && other.is_distinct)) return flags;
    if (gap < params.crossing_radius && speed > params.crossing_speed) flags |= CROSSES;
    const bool has_priority = other.score > own.score || (other.score == own.score && !is_older);
    if (other.score != LOST && (has_priority || !overlaps)) flags |= EXCLUDES;
    return flags;
}

__device__ __forceinline__ void note_neighbors(Motion& motion, int flags) {
    if (!(flags & OVERLAPS)) motion.is_distinct = 1;
    motion.is_crossing = flags & CROSSES ? 1 : 0;
}

__device__ __forceinline__ void begin_search(Search& search, const Motion& motion) {
    search.attempt = search.score = search.found = search.confirmed = 0;
    for (int axis = 0; axis < 2; axis++) {
        search.window[axis] = search.center[axis] = predict(motion, axis);
        search.size[axis] = motion.size[axis];
    }
}

__device__ __forceinline__ bool judge_attempt(
    Search& search, Motion& motion, float match, const float* frame, const Params& params
) {
    const float score = match / motion.mean_match;
    float needed;
    if (search.attempt == 0) {
        search.score = score;
        needed = motion.score == LOST ? params.regain_score : params.keep_score;
    } else {
        needed = fmaxf(params.jump_score, search.score * params.jump_margin);
    }
    if (search.attempt == RESIZED) {
        needed = params.confirm_score;
        for (int axis = 0; axis < 2; axis++)
            if (2 * fminf(search.window[axis], frame[axis] - search.window[axis]) < search.size[axis])
                return false;
    }
    if (score < needed) return false;
    search.score = score, search.found = 1;
    search.confirmed = score >= params.confirm_score || (search.attempt == 0 && !motion.frames_unconfirmed);
    for (int axis = 0; axis < 2; axis++)
        search.center[axis] = search.peak[axis], motion.size[axis] = search.size[axis];
    return true;
}

__device__ __forceinline__ bool plan_scan(
    Search& search, const Motion& motion, const float* frame, const Params& params
) {
    search.attempt += 1;
    if (search.confirmed || search.attempt > (search.found ? RESIZED - 1 : RESIZED)) return false;
    const int age = motion.frames_unconfirmed;
    if (search.attempt == NEAR) {
        const float radius = fminf(params.near_radius + params.near_growth * age, params.max_near_radius);
        for (int axis = 0; axis < 2; axis++)
            search.window[axis] = predict(motion, axis), search.extent[axis] = 2 * radius * motion.size[axis];
        return true;
    }
    float factor = 1, min_parts = params.frame_parts;
    int part = PARTS_PER_FRAME * age + int(search.attempt) - NEAR - 1;
    if (search.attempt == RESIZED) {
        const int turn = age % OTHER_SIZES;
        factor = expf(logf(params.other_size) * (turn / 2 + 1) * (turn % 2 * 2 - 1));
        min_parts = params.resized_parts, part = age / OTHER_SIZES;
    }
    for (int axis = 0; axis < 2; axis++) {
        search.size[axis] = motion.size[axis] * factor;
        const int parts =
            ceilf(fmaxf(min_parts, frame[axis] / (params.max_scan * SCAN_PITCH * search.size[axis])));
        search.extent[axis] = frame[axis] / parts;
        search.window[axis] = (part % parts + 0.5f) * search.extent[axis];
        part /= parts;
    }
    return true;
}

__device__ __forceinline__ void end_search(
    const Search& search, Motion& motion, const float* frame, const Params& params
) {
    for (int axis = 0; axis < 2; axis++) {
        const float predicted = predict(motion, axis), margin = params.overhang * motion.size[axis];
        const float residual = search.center[axis] - predicted;
        float trust = 1;
        if (search.found && motion.score != LOST &&
            fabsf(residual) < params.near_radius * motion.size[axis]) {
            trust = motion.is_crossing ? params.crossing_trust : 1;
            motion.velocity[axis] += params.velocity_rate * trust * trust * residual;
        } else if (!motion.is_crossing) {
            motion.velocity[axis] *= params.coasting;
        }
        motion.center[axis] = fminf(fmaxf(predicted + trust * residual, -margin), frame[axis] + margin);
        if (search.found) motion.last_seen[axis] = motion.center[axis];
    }
    if (search.found) {
        const float rate = search.confirmed ? params.match_rate : params.unconfirmed_rate;
        motion.mean_match = fmaxf(motion.mean_match * (1 + rate * (search.score - 1)), params.min_match);
    }
    motion.score = search.found ? search.score : LOST;
    motion.frames_unconfirmed = search.confirmed ? 0 : int(motion.frames_unconfirmed) % MAX_UNCONFIRMED + 1;
}

__device__ __forceinline__ bool should_resize(const Search& search, const Motion& motion) {
    return search.found && !motion.is_crossing;
}

__device__ __forceinline__ bool should_learn(const Search& search, const Motion& motion) {
    return search.confirmed && !motion.is_crossing;
}

__device__ __forceinline__ void resize(
    Motion& motion, const float* responses, const float* frame, const Params& params
) {
    float scale = fit_parabola(responses[SMALLER], responses[SAME], responses[LARGER], params.size_damping);
    float aspect = fit_parabola(responses[TALLER], responses[SAME], responses[WIDER], params.size_damping);
    scale *= params.scale_rate * params.size_step;
    aspect *= params.aspect_rate * params.size_step;
    aspect -= params.aspect_pull * logf(motion.size[0] / motion.size[1] / motion.first_aspect);
    for (int axis = 0; axis < 2; axis++) {
        const float old = motion.size[axis], resized = old * expf(axis ? scale - aspect : scale + aspect);
        motion.size[axis] = fminf(fmaxf(resized, fminf(old, params.min_side)), fmaxf(old, frame[axis]));
    }
}

}  // namespace policy
