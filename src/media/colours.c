#include "media/colours.h"

#include <math.h>

static const colours_matrix identity = {{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
static const double NEGLIGIBLE = 1e-12; // what a matrix times its inverse leaves

// --- Matrices ---

static colours_matrix rgb_to_yuv(frame_matrix matrix) {
    double red, blue;
    frame_matrix_weights(matrix, &red, &blue);
    const double green = 1 - red - blue, u = 0.5 / (1 - blue), v = 0.5 / (1 - red);
    return (colours_matrix){
        {{red, green, blue}, {-red * u, -green * u, 0.5}, {0.5, -green * v, -blue * v}}};
}

static colours_matrix yuv_to_rgb(frame_matrix matrix) {
    double red, blue;
    frame_matrix_weights(matrix, &red, &blue);
    const double green = 1 - red - blue, u = 2 * (1 - blue), v = 2 * (1 - red);
    return (colours_matrix){{{1, 0, v}, {1, -blue * u / green, -red * v / green}, {1, u, 0}}};
}

colours colours_of_rgb(const char *planes) { return (colours){{planes}, 3, identity}; }

colours colours_of_yuv(const char *luma, const char *chroma, frame_matrix matrix) {
    return (colours){{luma, chroma}, 1, yuv_to_rgb(matrix)};
}

colours colours_of_rgb_in_16_bits(model_editor *editor, const char *planes) {
    const char *levels = nodes_times(editor, nodes_clip(editor, planes, 0, 1), UINT16_MAX);
    colours result =
        colours_of_rgb(model_edit_cast(editor, nodes_plus(editor, levels, 0.5), BRAZEN_UINT16));
    for (int row = 0; row < 3; row++) result.to_rgb.rows[row][row] /= UINT16_MAX;
    return result;
}

// Gives `count` channels: those from `first` on that `from_rgb` makes. The casts come after the
// slices, so that what is stored stays narrow.
static const char *mixed(model_editor *editor, colours colours, colours_matrix from_rgb, int first,
                         int count) {
    const char *sum = NULL;
    for (int column = 0; column < colours.first_count + (colours.parts[1] ? 2 : 0); column++) {
        float weights[3];
        bool matters = column == 0 && !colours.parts[1];
        for (int row = 0; row < count; row++) {
            double weight = 0;
            for (int step = 0; step < 3; step++)
                weight += from_rgb.rows[first + row][step] * colours.to_rgb.rows[step][column];
            matters |= fabs(weight) > NEGLIGIBLE;
            weights[row] = (float)weight;
        }
        if (!matters) continue;
        const int part = column >= colours.first_count;
        const char *plane =
            nodes_channels(editor, colours.parts[part], column - part * colours.first_count, 1);
        const char *list = model_edit_floats(editor, weights, (size_t)count);
        list = MODEL_NODE(editor, "Reshape", list, MODEL_INTEGERS_OF(editor, count, 1, 1));
        const char *term =
            MODEL_NODE(editor, "Mul", model_edit_cast(editor, plane, BRAZEN_FLOAT32), list);
        sum = sum ? MODEL_NODE(editor, "Add", sum, term) : term;
    }
    return sum;
}

const char *colours_rgb(model_editor *editor, colours colours) {
    const bool is_rgb = colours.first_count == 3 && colours.to_rgb.rows[0][0] == 1;
    return is_rgb ? colours.parts[0] : mixed(editor, colours, identity, 0, 3);
}

const char *colours_luma(model_editor *editor, colours colours, frame_matrix matrix) {
    return mixed(editor, colours, rgb_to_yuv(matrix), 0, 1);
}

const char *colours_chroma(model_editor *editor, colours colours, frame_matrix matrix) {
    return mixed(editor, colours, rgb_to_yuv(matrix), 1, 2);
}

// --- Ranges ---

// A sample is `zero` plus `span` times its value.
typedef struct levels {
    double zero, span;
} levels;

static levels levels_of(const frame_format *format, bool is_chroma) {
    if (number_is_float(format->type)) return (levels){0, 1};
    const double step = ldexp(1, format->bits - 8), middle = is_chroma ? 128 * step : 0;
    if (format->full_range) return (levels){middle, 256 * step - 1};
    return is_chroma ? (levels){middle, 224 * step} : (levels){16 * step, 219 * step};
}

static const char *values_of(model_editor *editor, const char *samples, const frame_format *format,
                             bool is_chroma) {
    const levels levels = levels_of(format, is_chroma);
    const char *wide = model_edit_cast(editor, samples, BRAZEN_FLOAT32);
    return nodes_times(editor, nodes_plus(editor, wide, -levels.zero), 1 / levels.span);
}

static const char *samples_of(model_editor *editor, const char *values, const frame_format *format,
                              bool is_chroma) {
    if (number_is_float(format->type)) return model_edit_cast(editor, values, format->type);
    const levels levels = levels_of(format, is_chroma);
    const char *codes = nodes_plus(editor, nodes_times(editor, values, levels.span), levels.zero);
    codes = nodes_clip(editor, codes, 0, ldexp(1, format->bits) - 1);
    return model_edit_cast(editor, MODEL_NODE(editor, "Round", codes), format->type);
}

// --- Chroma, by the Catmull-Rom filter both ways ---

// For halving. The padding is one more than the taps need, which keeps rows a multiple of vectors.
enum { TAPS = 8, TAPS_BEFORE = 3, TAPS_AFTER = TAPS - TAPS_BEFORE };

static bool is_subsampled(const frame_format *format, int axis) {
    return (axis == HEIGHT ? format->y_shift : format->x_shift) > 0;
}

// Whether a chroma sample lies on the first of its two luma samples, and not between them.
static bool is_cosited(const frame_format *format, int axis) {
    return format->siting == FRAME_TOP_LEFT ||
           format->siting == (axis == HEIGHT ? FRAME_TOP : FRAME_LEFT);
}

static const char *doubled(model_editor *editor, const char *planes, int axis, bool cosited) {
    const char *scale = model_edit_floats(editor, (float[]){2}, 1);
    const char *result = MODEL_NODE(editor, "Resize", planes, "", scale);
    model_set_integers(editor, "axes", (int64_t[]){axis}, 1);
    model_set_string(editor, "coordinate_transformation_mode",
                     cosited ? "asymmetric" : "half_pixel");
    nodes_choose_bicubic(editor);
    return result;
}

// A sum of shifted views is one pass, where an antialiased Resize would reduce over its taps.
static const char *halved(model_editor *editor, const char *padded, int axis, bool cosited) {
    enum { TOTAL = 256 };
    static const int weights[2][TAPS] = {{-3, -9, 29, 111, 111, 29, -9, -3},
                                         {-8, 0, 72, 128, 72, 0, -8, 0}};
    const char *sum = NULL;
    for (int tap = 0; tap < TAPS; tap++) {
        if (weights[cosited][tap] == 0) continue;
        const char *term = model_edit_slice(editor, padded, axis, tap, tap - TAPS, 2);
        term = model_edit_cast(editor, term, BRAZEN_FLOAT32);
        term = nodes_times(editor, term, (double)weights[cosited][tap] / TOTAL);
        sum = sum ? MODEL_NODE(editor, "Add", sum, term) : term;
    }
    return sum;
}

// Padding both axes at once costs no pass of its own, as it would between the two.
static const char *subsampled(model_editor *editor, const char *planes,
                              const frame_format *format) {
    const int64_t y = format->y_shift, x = format->x_shift;
    const char *pads = MODEL_INTEGERS_OF(editor, 0, 0, y * TAPS_BEFORE, x * TAPS_BEFORE, 0, 0,
                                         y * TAPS_AFTER, x * TAPS_AFTER);
    planes = MODEL_NODE(editor, "Pad", planes, pads);
    model_set_string(editor, "mode", "edge");
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        if (is_subsampled(format, axis))
            planes = halved(editor, planes, axis, is_cosited(format, axis));
    return planes;
}

// --- Frames ---

colours colours_decode(model_editor *editor, const frame_format *format,
                       const char *const *layers) {
    const char *first = values_of(editor, layers[0], format, false);
    if (format->family == FRAME_RGB) return colours_of_rgb(first);
    if (format->family == FRAME_GREY) return colours_of_yuv(first, NULL, format->matrix);
    const char *chroma = values_of(editor, layers[1], format, true);
    for (int axis = WIDTH; axis >= HEIGHT; axis--)
        if (is_subsampled(format, axis))
            chroma = doubled(editor, chroma, axis, is_cosited(format, axis));
    return colours_of_yuv(first, chroma, format->matrix);
}

void colours_encode(model_editor *editor, colours colours, const frame_format *format,
                    const char **layers) {
    const char *first = format->family == FRAME_RGB ? colours_rgb(editor, colours)
                                                    : colours_luma(editor, colours, format->matrix);
    layers[0] = samples_of(editor, first, format, false);
    if (format->family != FRAME_YUV) return;
    // The matrix is linear, so it can wait until there are fewer samples.
    for (int part = 0; part < 2 && colours.parts[part]; part++)
        colours.parts[part] = subsampled(editor, colours.parts[part], format);
    layers[1] = samples_of(editor, colours_chroma(editor, colours, format->matrix), format, true);
}
