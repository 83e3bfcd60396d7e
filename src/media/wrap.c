#include "media/wrap.h"

#include "media/upscaler.h"
#include "model/edit.h"

// The axes of planes, which are what a model works on: float32 from 0 to 1.
enum { BATCH, CHANNELS, HEIGHT, WIDTH, AXES };

// How to stand a picture upright: swap its axes or not, and then reverse some.
static const struct turn {
    bool transposes, reverses_rows, reverses_columns;
} turns[] = {
    [1] = {false, false, false}, [2] = {false, false, true}, [3] = {false, true, true},
    [4] = {false, true, false},  [5] = {true, false, false}, [6] = {true, false, true},
    [7] = {true, true, true},    [8] = {true, true, false},
};

// --- Small steps ------------------------------------------------------------------------------

static const char *cast(model_editor *editor, const char *x, brazen_type type) {
    const char *result = MODEL_NODE(editor, "Cast", x);
    model_set_integer(editor, "to", type);
    return result;
}

static const char *times(model_editor *editor, const char *x, double factor) {
    return MODEL_NODE(editor, "Mul", x, model_edit_float(editor, (float)factor));
}

static const char *transposed(model_editor *editor, const char *x, const int64_t *order) {
    const char *result = MODEL_NODE(editor, "Transpose", x);
    model_set_integers(editor, "perm", order, AXES);
    return result;
}

static const char *sliced(model_editor *editor, const char *x, int axis, int64_t start, int64_t end,
                          int64_t step) {
    const char *starts = MODEL_INTEGERS_OF(editor, start), *ends = MODEL_INTEGERS_OF(editor, end);
    const char *axes = MODEL_INTEGERS_OF(editor, axis), *steps = MODEL_INTEGERS_OF(editor, step);
    return MODEL_NODE(editor, "Slice", x, starts, ends, axes, steps);
}

static const char *channels_of(model_editor *editor, const char *planes, int first, int count) {
    return sliced(editor, planes, CHANNELS, first, first + count, 1);
}

// With the weights of BT.601, as in JPEG; luma upscalers are trained on those.
static const char *luma_of(model_editor *editor, const char *rgb) {
    const char *red = times(editor, channels_of(editor, rgb, 0, 1), 0.299);
    const char *green = times(editor, channels_of(editor, rgb, 1, 1), 0.587);
    const char *blue = times(editor, channels_of(editor, rgb, 2, 1), 0.114);
    return MODEL_NODE(editor, "Add", MODEL_NODE(editor, "Add", red, green), blue);
}

// To the size of `model_result`, by the Catmull-Rom filter that picture editors call bicubic.
static const char *resized(model_editor *editor, const char *planes, const char *model_result) {
    const char *size = MODEL_NODE(editor, "Shape", model_result);
    model_set_integer(editor, "start", HEIGHT);
    const char *result = MODEL_NODE(editor, "Resize", planes, "", "", size);
    model_set_integers(editor, "axes", (int64_t[]){HEIGHT, WIDTH}, 2);
    model_set_string(editor, "mode", "cubic");
    model_set_float(editor, "cubic_coeff_a", -0.5f);
    model_set_integer(editor, "exclude_outside", 1);
    return result;
}

// --- Between pixels and planes ----------------------------------------------------------------

static const char *upright_planes(model_editor *editor, const char *pixels, const picture *source) {
    static const int64_t orders[2][AXES] = {{0, 3, 1, 2}, {0, 3, 2, 1}};
    const struct turn turn = turns[source->orientation];
    const char *planes = transposed(editor, pixels, orders[turn.transposes]);
    if (turn.reverses_rows) planes = sliced(editor, planes, HEIGHT, -1, INT64_MIN, -1);
    if (turn.reverses_columns) planes = sliced(editor, planes, WIDTH, -1, INT64_MIN, -1);
    return times(editor, cast(editor, planes, BRAZEN_FLOAT32),
                 1 / number_highest(source->layout.type));
}

static const char *pixels_of(model_editor *editor, const char *planes, brazen_type type) {
    const char *black = model_edit_float(editor, 0), *white = model_edit_float(editor, 1);
    const char *clipped = MODEL_NODE(editor, "Clip", planes, black, white);
    const char *levels = MODEL_NODE(editor, "Round", times(editor, clipped, number_highest(type)));
    return transposed(editor, cast(editor, levels, type), (int64_t[]){0, 2, 3, 1});
}

// The grey plane, or the red, green and blue ones.
static const char *colours_of(model_editor *editor, const char *planes, picture_layout layout) {
    const char *colours = channels_of(editor, planes, 0, layout.colours == PICTURE_GREY ? 1 : 3);
    if (layout.colours != PICTURE_CMYK) return colours;
    return MODEL_NODE(editor, "Mul", colours, channels_of(editor, planes, 3, 1));
}

// --- The two ends -----------------------------------------------------------------------------

static brazen_port pixel_port(const char *name, picture_layout layout) {
    return (brazen_port){name, layout.type, .rank = -1};
}

static brazen_status *wrap_input(model *model, const upscaler *upscaler, const picture *source) {
    model_editor editor = model_edit_begin(model, "unpack_picture");
    const char *planes = upright_planes(&editor, model_edit_parameter(&editor), source);
    const char *colours = colours_of(&editor, planes, source->layout);
    const bool grey = source->layout.colours == PICTURE_GREY;
    if (grey && upscaler->channels == 3)
        colours = MODEL_NODE(&editor, "Expand", colours, MODEL_INTEGERS_OF(&editor, 1, 3, 1, 1));
    if (!grey && upscaler->channels == 1) colours = luma_of(&editor, colours);
    return model_wrap_input(&editor, cast(&editor, colours, upscaler->type), upscaler->input,
                            pixel_port("picture", source->layout));
}

// Chroma is linear in the colours, so resizing what they have beyond their luma resizes it.
static const char *with_chroma(model_editor *editor, const char *luma, const char *rgb) {
    const char *chroma = MODEL_NODE(editor, "Sub", rgb, luma_of(editor, rgb));
    return MODEL_NODE(editor, "Add", luma, resized(editor, chroma, luma));
}

static brazen_status *wrap_output(model *model, const upscaler *upscaler, const picture *source,
                                  picture_layout layout) {
    model_editor editor = model_edit_begin(model, "pack_picture");
    const char *result = cast(&editor, model_edit_parameter(&editor), BRAZEN_FLOAT32);
    const char *planes = upright_planes(&editor, model_edit_parameter(&editor), source);
    const bool grey = source->layout.colours == PICTURE_GREY;
    if (grey && upscaler->channels == 3) result = luma_of(&editor, result);
    if (!grey && upscaler->channels == 1)
        result = with_chroma(&editor, result, colours_of(&editor, planes, source->layout));
    if (layout.has_alpha) {
        const char *alpha = channels_of(&editor, planes, picture_colour_count(source->layout), 1);
        result = MODEL_NODE(&editor, "Concat", result, resized(&editor, alpha, result));
        model_set_integer(&editor, "axis", CHANNELS);
    }
    return model_wrap_output(&editor, pixels_of(&editor, result, layout.type), 0,
                             pixel_port("upscaled_picture", layout),
                             &model->graph.inputs[upscaler->input].name);
}

brazen_status *picture_wrap_model(model *model, const picture *source, picture *result) {
    const bool transposes = turns[source->orientation].transposes;
    upscaler upscaler;
    STATUS_TRY(upscaler_describe(model, transposes ? source->height : source->width,
                                 transposes ? source->width : source->height, &upscaler));
    result->width = upscaler.result_width;
    result->height = upscaler.result_height;
    result->orientation = 1;
    STATUS_TRY(wrap_input(model, &upscaler, source));
    return wrap_output(model, &upscaler, source, result->layout);
}
