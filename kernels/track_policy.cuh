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

__device__ __forceinline__ float compute_score(float evidence, const Params& params) {
    return 1 / (1 + expf(params.score_slope * (params.min_evidence - evidence)));
}

__device__ __forceinline__ float measure_distance(
    const Motion& motion, const float* box, const Params& params
) {
    const float doubt = 1 + params.distance_growth * motion.frames_lost;
    float total = 0;
    for (int axis = 0; axis < 2; axis++) {
        const float mean_side = (fabsf(box[2 + axis]) + motion.size[axis]) / 2;
        const float offset = (box[axis] + box[2 + axis] / 2 - predict(motion, axis)) / doubt;
        const float growth = box[2 + axis] - motion.size[axis];
        total += (offset * offset + growth * growth) / (mean_side * mean_side);
    }
    return sqrtf(total) + MAX_DISTANCE * (box[4] < MIN_CONFIDENCE);
}

__device__ __forceinline__ void start_target(Search& search, Motion& motion, const Params& params) {
    motion.evidence = motion.score = params.first_evidence;
    motion.has_reference = 1, motion.reference_aspect = motion.size[0] / motion.size[1];
    search.reference_rate = 1, search.recent_rate = 1, search.stored = 0;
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
    motion.has_crossed = fmaxf(motion.has_crossed, motion.is_crossing);
}

__device__ __forceinline__ bool is_excluded(const Search& search, int flags) {
    return flags & EXCLUDES && search.verdict != MATCHED;
}

__device__ __forceinline__ float weigh_detection(const Motion& motion, float memory) {
    const float gap = motion.frames_unseen + 1;
    return motion.score == LOST ? 1 : fmaxf(gap / (gap + memory), 1 / (motion.hits + 1));
}

__device__ __forceinline__ void begin_search(
    Search& search, const Motion& motion, float verdict, const float* box, const Params& params
) {
    search.verdict = verdict;
    search.attempt = search.found = search.jumped = 0;
    for (int axis = 0; axis < 2; axis++) {
        search.window[axis] = predict(motion, axis), search.size[axis] = motion.size[axis];
        if (verdict == MATCHED) {
            search.window[axis] = box[axis] + box[2 + axis] / 2;
            const float change = fmaxf(box[2 + axis], 1) - motion.size[axis];
            search.size[axis] += weigh_detection(motion, params.size_memory) * change;
        }
        search.center[axis] = search.window[axis];
    }
}

__device__ __forceinline__ bool is_cut_off(
    const float* center, const float* size, const float* frame, float shown
) {
    for (int axis = 0; axis < 2; axis++)
        if (fminf(center[axis], frame[axis] - center[axis]) < (shown - 0.5f) * size[axis]) return true;
    return false;
}

__device__ __forceinline__ bool judge_attempt(
    Search& search, const Motion& motion, const float* cues, const float* frame, const Params& params
) {
    const float reference = motion.has_reference ? cues[REFERENCE] : cues[RESPONSE];
    const float recent = motion.has_reference ? cues[RECENT] : cues[RESPONSE];
    const float continuity = (cues[RESPONSE] + cues[COLOR] + reference + recent) / 4;
    const float likeness = (3 * reference + 2 * cues[COLOR] + cues[RESPONSE]) / 6;
    const float match = (continuity + likeness) / 2;
    bool is_good;
    if (search.attempt == 0) {
        search.match = match, search.likeness = likeness, is_good = continuity >= params.min_continuity;
    } else {
        const float needed = search.attempt == NEAR ? params.jump_match : params.far_match;
        is_good = match >= needed && likeness >= search.likeness + params.jump_margin;
    }
    if (motion.score == LOST && is_cut_off(motion.last_seen, motion.size, frame, 1)) {
        is_good = is_good && match >= params.return_match;
    } else if (motion.has_crossed) {
        const float waited = motion.frames_lost / (motion.frames_lost + params.return_frames);
        is_good = is_good && match >= params.return_match * waited;
    }
    if (search.attempt == RESIZED) {
        const bool is_whole = !is_cut_off(search.peak, search.size, frame, 1);
        is_good = is_good && is_whole && match >= params.return_match;
    }
    if (!is_good && search.verdict != MATCHED) return false;
    search.match = match, search.likeness = likeness, search.found = 1, search.jumped = search.attempt > 0;
    const float weight = search.verdict == MATCHED ? weigh_detection(motion, params.center_memory) : 0;
    for (int axis = 0; axis < 2; axis++)
        search.center[axis] = search.peak[axis] + weight * (search.window[axis] - search.peak[axis]);
    return true;
}

__device__ __forceinline__ bool plan_scan(
    Search& search, const Motion& motion, const float* frame, const Params& params
) {
    if (search.jumped || search.verdict == MATCHED || search.attempt == RESIZED) return false;
    if (motion.score == LOST) {
        if (motion.misses > 0) return false;
    } else if (search.attempt == NEAR || (search.found && search.match >= params.search_match)) {
        return false;
    }
    search.attempt += 1;
    const int age = motion.frames_lost;
    if (search.attempt == NEAR) {
        const float radius = fminf(params.near_radius + params.near_growth * age, MAX_NEAR_RADIUS);
        const float side = 2 * radius * sqrtf(motion.size[0] * motion.size[1]);
        for (int axis = 0; axis < 2; axis++)
            search.window[axis] = predict(motion, axis), search.extent[axis] = side;
        return true;
    }
    float factor = 1;
    int part = age;
    if (search.attempt != FAR) {
        const int turn = age % OTHER_SIZES;
        factor = expf(logf(OTHER_SIZE_STEP) * (turn / 2 + 1) * (turn % 2 * 2 - 1)), part = age / OTHER_SIZES;
    }
    for (int axis = 0; axis < 2; axis++) {
        search.size[axis] = motion.size[axis] * factor;
        const float span = fmaxf(frame[axis] - search.size[axis], 0);
        const int parts = fmaxf(FRAME_PARTS, ceilf(span / (MAX_SCAN * SCAN_PITCH * search.size[axis])));
        search.extent[axis] = span / parts;
        search.window[axis] = (frame[axis] - span) / 2 + (part % parts + 0.5f) * search.extent[axis];
        part /= parts;
    }
    return true;
}

__device__ __forceinline__ bool weigh_evidence(Search& search, Motion& motion, const Params& params) {
    const bool is_back =
        search.jumped || (motion.score == LOST && search.found && search.match >= params.jump_match);
    motion.evidence += (is_back ? 1 : params.evidence_rate) * (search.likeness - motion.evidence);
    if (search.verdict == MATCHED) {
        motion.evidence = fmaxf(motion.evidence, params.first_evidence);
        motion.hits += 1, motion.misses = 0;
    } else if (search.verdict == MISSED && motion.hits) {
        motion.misses += 1;
    }
    float evidence = motion.evidence - params.miss_penalty * motion.misses;
    if (!search.found)
        evidence = fminf(fminf(evidence, search.likeness), UNFOUND_EVIDENCE * params.min_evidence);
    search.score = compute_score(evidence, params);
    return evidence >= params.min_evidence;
}

__device__ __forceinline__ void end_search(
    Search& search, Motion& motion, const float* frame, const Params& params
) {
    const bool in_sight = weigh_evidence(search, motion, params), was_lost = motion.score == LOST;
    for (int axis = 0; axis < 2; axis++) {
        const float predicted = predict(motion, axis), margin = OVERHANG * motion.size[axis];
        if (search.attempt > 0 && !search.jumped)
            search.window[axis] = predicted, search.size[axis] = motion.size[axis];
        const float residual = search.center[axis] - predicted;
        float trust = 1;
        if (search.found && !was_lost && fabsf(residual) < params.near_radius * motion.size[axis]) {
            trust = motion.is_crossing && search.verdict != MATCHED ? params.crossing_trust : 1;
            motion.velocity[axis] += params.velocity_rate * trust * trust * residual;
        } else if (!motion.is_crossing) {
            motion.velocity[axis] *= params.coasting;
        }
        motion.center[axis] = fminf(fmaxf(predicted + trust * residual, -margin), frame[axis] + margin);
        if (in_sight) motion.last_seen[axis] = motion.center[axis], motion.size[axis] = search.size[axis];
    }
    motion.score = in_sight ? motion.evidence : LOST;
    motion.frames_lost = in_sight ? 0 : int(motion.frames_lost) % MAX_COUNT + 1;
    const bool is_seen = search.verdict == MATCHED || (in_sight && !motion.hits);
    motion.frames_unseen = is_seen ? 0 : motion.frames_unseen + 1;
}

__device__ __forceinline__ bool should_learn(const Motion& motion, const float* frame) {
    const bool is_whole = !is_cut_off(motion.center, motion.size, frame, MIN_SHOWN);
    return motion.score != LOST && is_whole && !motion.is_crossing;
}

__device__ __forceinline__ bool should_resize(
    const Search& search, const Motion& motion, const float* frame
) {
    return should_learn(motion, frame) && search.verdict != MATCHED;
}

__device__ __forceinline__ void scale_side(Motion& motion, int axis, float step, const float* frame) {
    const float old = motion.size[axis];
    motion.size[axis] = fminf(fmaxf(old * expf(step), fminf(old, MIN_SIDE)), fmaxf(old, frame[axis]));
}

__device__ __forceinline__ float fit_trials(
    const float* responses, const float* energies, int before, int after, const Params& params
) {
    const float low = responses[before] * sqrtf(sqrtf(energies[SAME] / energies[before]));
    const float high = responses[after] * sqrtf(sqrtf(energies[SAME] / energies[after]));
    return fit_parabola(low, responses[SAME], high, params.size_damping);
}

__device__ __forceinline__ void resize(
    Motion& motion, const float* responses, const float* energies, const float* frame, const Params& params
) {
    const float scale = params.size_step * fit_trials(responses, energies, SMALLER, LARGER, params);
    float aspect =
        params.aspect_rate * params.size_step * fit_trials(responses, energies, TALLER, WIDER, params);
    aspect -= params.aspect_pull * logf(motion.size[0] / motion.size[1] / motion.reference_aspect);
    scale_side(motion, 0, scale + aspect, frame);
    scale_side(motion, 1, scale - aspect, frame);
}

__device__ __forceinline__ void plan_learning(Search& search, Motion& motion, const Params& params) {
    const int turn = motion.frames_learned;
    search.replayed = turn % 2, search.mirrored = turn / 2 % 2;
    search.reference_rate = 0, search.recent_rate = params.template_rate, search.stored = -1;
    if (search.verdict == MATCHED) {
        search.reference_rate = params.reference_rate, search.stored = 0;
        motion.reference_aspect = motion.size[0] / motion.size[1];
    }
    if (turn % MEMORY_INTERVAL == 0) search.stored = 1;
    if (!motion.has_reference) search.reference_rate = 1, search.recent_rate = 1, search.stored = 0;
    motion.has_reference = 1, motion.frames_learned = turn % MAX_COUNT + 1;
}

__device__ __forceinline__ void follow_outline(
    const Search& search, Motion& motion, const float* means, const float* frame, const Params& params
) {
    const float contrast = fmaxf(means[INSIDE] - means[OUTSIDE], 0);
    for (int axis = 0; axis < 2; axis++) {
        const float share = (means[SIDES + axis] - means[OUTSIDE]) / (contrast + MIN_COLOR_CONTRAST);
        if (motion.frames_learned == 1 || search.verdict == MATCHED) motion.reference_outline[axis] = share;
        const float change = share - motion.reference_outline[axis];
        scale_side(motion, axis, params.outline_rate * contrast * contrast * change, frame);
    }
}

}  // namespace policy
