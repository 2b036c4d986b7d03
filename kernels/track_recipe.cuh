// The shapes of what gpushift/ops/track/recipe.py defines and explains. A test keeps the two in step.

constexpr int CELL = 3, FILTER = 10, GRID = 26, DIRECTIONS = 8, CHANNELS = 12, LEVELS = 12;
constexpr int SURVEY = 48, SURVEY_PER_BOX = 20, THUMBNAIL = 6, POOL = 4;
constexpr int NEAR = 1, PARTS_A_FRAME = 4, OTHER_SIZES = 4;
constexpr float SCAN_ROUNDING = 1.3f, TINY = 1e-12f;
constexpr int SHIFTS = GRID - FILTER + 1, BINS = LEVELS * LEVELS * LEVELS, RESIZED = NEAR + PARTS_A_FRAME + 1;

struct Motion {
    float2 place, size, velocity, seen;
    float usual, standing, apart, crossing, first_aspect, low, gain, spare;
};

struct Tuning {
    float context, padding, headroom, faint_edge, brightness_gain, colour_gain, rare_colour, colour_share,
        move_penalty, claim, rival_size, crossing_reach, crossing_speed, crossing_trust, filter_weight,
        first_usual, least_usual, usual_rate, unsure_rate, keep_score, regain_score, jump_score, jump_margin,
        confirm_score, near_reach, near_growth, near_limit, frame_parts, scan_limit, resized_parts,
        other_size, scan_colour_weight, least_variance, velocity_rate, coasting, overhang, size_step,
        size_damping, scale_rate, aspect_rate, aspect_pull, smallest_side, peak_width, damping, first_steps,
        first_rate, filter_rate, filter_pull, target_rate, surroundings_rate, thumbnail_rate;
};

struct Tables {
    const float *directions, *focus, *window;
    const int* zones;
    const float* thumbnail;
};
