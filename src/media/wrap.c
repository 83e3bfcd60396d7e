#include "media/wrap.h"

#include "media/nodes.h"

static const tiling_turn turns[] = {
    [1] = {false, false, false}, [2] = {false, false, true}, [3] = {false, true, true},
    [4] = {false, true, false},  [5] = {true, false, false}, [6] = {true, false, true},
    [7] = {true, true, true},    [8] = {true, true, false},
};

// --- Small steps ---

static const char *transposed(model_editor *editor, const char *x, const int64_t *order) {
    const char *result = MODEL_NODE(editor, "Transpose", x);
    model_set_integers(editor, "perm", order, AXES);
    return result;
}

// With the weights of BT.601, as in JPEG; luma upscalers are trained on those.
static const char *luma_of(model_editor *editor, const char *rgb) {
    const char *red = nodes_times(editor, nodes_channels(editor, rgb, 0, 1), 0.299);
    const char *green = nodes_times(editor, nodes_channels(editor, rgb, 1, 1), 0.587);
    const char *blue = nodes_times(editor, nodes_channels(editor, rgb, 2, 1), 0.114);
    return MODEL_NODE(editor, "Add", MODEL_NODE(editor, "Add", red, green), blue);
}

// --- Between pixels and planes ---

static const char *upright_planes(model_editor *editor, const char *pixels, const picture *source) {
    static const int64_t orders[2][AXES] = {{0, 3, 1, 2}, {0, 3, 2, 1}};
    const tiling_turn turn = turns[source->orientation];
    const char *planes = transposed(editor, pixels, orders[turn.transposes]);
    if (turn.reverses_rows) planes = model_edit_slice(editor, planes, HEIGHT, -1, INT64_MIN, -1);
    if (turn.reverses_columns) planes = model_edit_slice(editor, planes, WIDTH, -1, INT64_MIN, -1);
    return nodes_times(editor, model_edit_cast(editor, planes, BRAZEN_FLOAT32),
                       1 / number_highest(source->layout.type));
}

static const char *pixels_of(model_editor *editor, const char *planes, brazen_type type) {
    const char *clipped = nodes_clip(editor, planes, 0, 1);
    const char *levels =
        MODEL_NODE(editor, "Round", nodes_times(editor, clipped, number_highest(type)));
    return transposed(editor, model_edit_cast(editor, levels, type), (int64_t[]){0, 2, 3, 1});
}

// The grey plane, or the red, green and blue ones.
static const char *colours_of(model_editor *editor, const char *planes, picture_layout layout) {
    const char *colours = nodes_channels(editor, planes, 0, layout.colours == PICTURE_GREY ? 1 : 3);
    if (layout.colours != PICTURE_CMYK) return colours;
    return MODEL_NODE(editor, "Mul", colours, nodes_channels(editor, planes, 3, 1));
}

// --- The two ends ---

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
    brazen_port port = pixel_port("picture", source->layout);
    return model_wrap_input(&editor, model_edit_cast(&editor, colours, upscaler->type),
                            upscaler->input, &port);
}

// Chroma is linear in the colours, so resizing what they have beyond their luma resizes it.
static const char *with_chroma(model_editor *editor, const char *luma, const char *rgb) {
    const char *chroma = MODEL_NODE(editor, "Sub", rgb, luma_of(editor, rgb));
    return MODEL_NODE(editor, "Add", luma, nodes_resize(editor, chroma, luma));
}

static brazen_status *wrap_output(model *model, const upscaler *upscaler, const picture *source,
                                  picture_layout layout) {
    model_editor editor = model_edit_begin(model, "pack_picture");
    const char *result = model_edit_cast(&editor, model_edit_parameter(&editor), BRAZEN_FLOAT32);
    const char *planes = upright_planes(&editor, model_edit_parameter(&editor), source);
    const bool grey = source->layout.colours == PICTURE_GREY;
    if (grey && upscaler->channels == 3) result = luma_of(&editor, result);
    if (!grey && upscaler->channels == 1)
        result = with_chroma(&editor, result, colours_of(&editor, planes, source->layout));
    if (layout.has_alpha) {
        const char *alpha =
            nodes_channels(&editor, planes, picture_colour_count(source->layout), 1);
        result = MODEL_JOIN(&editor, CHANNELS, result, nodes_resize(&editor, alpha, result));
    }
    const char *pixels = pixels_of(&editor, result, layout.type);
    const brazen_port port = pixel_port("upscaled_picture", layout);
    return model_wrap_output(&editor, &pixels, &port, 1, 0,
                             &model->graph.inputs[upscaler->input].name);
}

raster picture_raster(const picture *picture) {
    return (raster){picture->width,
                    picture->height,
                    picture->layout.type,
                    1,
                    {{1, picture_channel_count(picture->layout)}}};
}

brazen_status *picture_wrap_model(model *model, const picture *source, const picture *result,
                                  tiler *tiler) {
    *tiler = (struct tiler){.source = picture_raster(source),
                            .result = picture_raster(result),
                            .turn = turns[source->orientation]};
    const upscaler *upscaler = &tiler->upscaler;
    const bool transposes = tiler->turn.transposes;
    STATUS_TRY(upscaler_describe(model, transposes ? source->height : source->width,
                                 transposes ? source->width : source->height, &tiler->upscaler));
    if (upscaler->frames > 1)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "it takes %d frames at a time; give it a video, not a picture",
                             upscaler->frames);
    if (result->layout.has_alpha || upscaler->channels == 1) tiler->margin = NODES_RESIZE_REACH;
    STATUS_TRY(wrap_input(model, upscaler, source));
    return wrap_output(model, upscaler, source, result->layout);
}
