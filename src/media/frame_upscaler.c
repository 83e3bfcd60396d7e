#include "media/frame_upscaler.h"

#include "media/colours.h"

static brazen_port layer_port(const char *name, const frame_format *format) {
    return (brazen_port){name, format->type, .rank = -1};
}

static int layer_count(const frame_format *format) { return frame_raster(format).layer_count; }

// --- What the model takes ---

static const char *everywhere(model_editor *editor, const char *values, const char *size) {
    const char *shape = MODEL_JOIN(editor, 0, MODEL_INTEGERS_OF(editor, 1, 1), size);
    return MODEL_NODE(editor, "Expand", values, shape);
}

// RIFE's four planes: x and y from -1 to 1, and then what one pixel adds to each.
static const char *with_grid(model_editor *editor, const char *planes, const char *size) {
    const char *positions[UPSCALER_AXES], *steps[UPSCALER_AXES];
    for (int axis = 0; axis < UPSCALER_AXES; axis++) {
        const int place = axis == UPSCALER_X;
        const char *extent = model_edit_slice(editor, size, 0, place, place + 1, 1);
        extent = model_edit_cast(editor, MODEL_NODE(editor, "Squeeze", extent), BRAZEN_FLOAT32);
        steps[axis] =
            MODEL_NODE(editor, "Div", model_edit_float(editor, 2), nodes_plus(editor, extent, -1));
        const char *zero = model_edit_float(editor, 0), *one = model_edit_float(editor, 1);
        const char *line = MODEL_NODE(editor, "Range", zero, extent, one);
        line = nodes_plus(editor, MODEL_NODE(editor, "Mul", line, steps[axis]), -1);
        positions[axis] = MODEL_NODE(editor, "Unsqueeze", line, MODEL_INTEGERS_OF(editor, axis));
    }
    const char *x = everywhere(editor, positions[UPSCALER_X], size);
    const char *y = everywhere(editor, positions[UPSCALER_Y], size);
    const char *x_step = everywhere(editor, steps[UPSCALER_X], size);
    const char *y_step = everywhere(editor, steps[UPSCALER_Y], size);
    return MODEL_JOIN(editor, CHANNELS, planes, x, y, x_step, y_step);
}

static colours decode_parameters(model_editor *editor, const frame_format *source) {
    const char *layers[RASTER_MAX_LAYERS] = {0};
    for (int layer = 0; layer < layer_count(source); layer++)
        layers[layer] = model_edit_parameter(editor);
    return colours_decode(editor, source, layers);
}

// The frames lie along the batch, and become channels. `ports` receives the new inputs.
static brazen_status *wrap_input(model *model, const upscaler *upscaler, const frame_format *source,
                                 brazen_port *ports) {
    model_editor editor = model_edit_begin(model, "unpack_frames");
    const colours colours = decode_parameters(&editor, source);
    size_t count = 0;
    ports[count++] = layer_port("frames", source);
    if (source->family == FRAME_YUV) ports[count++] = layer_port("chroma", source);

    const char *planes = upscaler->channels == 1
                             ? colours_luma(&editor, colours, source->matrix)
                             : nodes_clip(&editor, colours_rgb(&editor, colours), 0, 1);
    planes = MODEL_NODE(&editor, "Reshape", planes, MODEL_INTEGERS_OF(&editor, 1, -1, 0, 0));
    if (upscaler->interpolates) {
        const char *size = nodes_size(&editor, planes), *time = model_edit_parameter(&editor);
        ports[count++] = (brazen_port){"time", BRAZEN_FLOAT32, .rank = -1};
        planes = MODEL_JOIN(&editor, CHANNELS, planes, everywhere(&editor, time, size));
        if (upscaler->takes_grid) planes = with_grid(&editor, planes, size);
    }
    return model_wrap_input(&editor, model_edit_cast(&editor, planes, upscaler->type),
                            upscaler->input, ports);
}

// --- What it gives ---

// A luma model's result gets the chroma of the frame that it stands for, resized.
static colours with_source_chroma(model_editor *editor, const char *luma, const upscaler *upscaler,
                                  const frame_format *source) {
    if (source->family == FRAME_GREY) return colours_of_yuv(luma, NULL, source->matrix);
    const char *chroma = colours_chroma(editor, decode_parameters(editor, source), source->matrix);
    const int centre = (upscaler->frames - 1) / 2;
    chroma = model_edit_slice(editor, chroma, BATCH, centre, centre + 1, 1);
    return colours_of_yuv(luma, nodes_resize(editor, chroma, luma), source->matrix);
}

static brazen_status *wrap_output(model *model, const frame_upscaler *frames,
                                  const brazen_port *inputs) {
    const upscaler *upscaler = &frames->tiler.upscaler;
    const frame_format *result = &frames->result;
    model_editor editor = model_edit_begin(model, "pack_frame");
    const char *planes = model_edit_cast(&editor, model_edit_parameter(&editor), BRAZEN_FLOAT32);
    const colours colours =
        upscaler->channels == 1 ? with_source_chroma(&editor, planes, upscaler, &frames->source)
        : result->family == FRAME_RGB ? colours_of_rgb(planes)
                                      : colours_of_rgb_in_16_bits(&editor, planes);
    const char *layers[RASTER_MAX_LAYERS];
    colours_encode(&editor, colours, result, layers);
    const brazen_port ports[] = {layer_port("result", result), layer_port("result_chroma", result)};
    return model_wrap_output(&editor, layers, ports, (size_t)layer_count(result), 0,
                             (const char *const[]){inputs[0].name, inputs[1].name});
}

// --- The whole ---

static frame_matrix result_matrix(const frame_format *source, int64_t height) {
    const bool is_bt601 = source->matrix == FRAME_BT601 || source->matrix == FRAME_BT470BG;
    const bool becomes_hd = height > source->height && frame_usual_matrix(height) == FRAME_BT709;
    return is_bt601 && becomes_hd ? FRAME_BT709 : source->matrix;
}

static bool is_subsampled(const frame_format *format) {
    return format->family == FRAME_YUV && (format->x_shift || format->y_shift);
}

static brazen_status *rewrite(model *model, frame_upscaler *frames) {
    frame_format *source = &frames->source, *result = &frames->result;
    tiler *tiler = &frames->tiler;
    const upscaler *upscaler = &tiler->upscaler;
    STATUS_TRY(frame_check_format(source));
    STATUS_TRY(upscaler_describe(model, source->width, source->height, &tiler->upscaler));
    result->width = upscaler_scale(upscaler, UPSCALER_X, source->width);
    result->height = upscaler_scale(upscaler, UPSCALER_Y, source->height);
    if (!source->matrix) source->matrix = frame_usual_matrix(source->height);
    if (!result->matrix) result->matrix = result_matrix(source, result->height);
    STATUS_TRY_AT(frame_check_format(result), "the result");

    tiler->source = frame_raster(source);
    tiler->result = frame_raster(result);
    tiler->margin = is_subsampled(source) * COLOURS_DECODING_REACH +
                    is_subsampled(result) * COLOURS_ENCODING_REACH +
                    (upscaler->channels == 1 && source->family != FRAME_GREY) * NODES_RESIZE_REACH;
    brazen_port inputs[RASTER_MAX_LAYERS + 1] = {0};
    STATUS_TRY(wrap_input(model, upscaler, source, inputs));
    return wrap_output(model, frames, inputs);
}

brazen_status *frame_upscaler_create(model *model, const char *label, brazen_options *options,
                                     const frame_request *request, frame_upscaler *frames) {
    *frames = (frame_upscaler){request->source, request->result};
    brazen_status *status = rewrite(model, frames);
    if (status) {
        model_destroy(model);
        return status_at(status, "%s", label);
    }
    STATUS_TRY(tiler_open(&frames->tiler, model, label, options));
    return tiler_arrange(&frames->tiler, &request->tiling);
}

void frame_upscaler_destroy(frame_upscaler *frames) { brazen_engine_destroy(frames->tiler.engine); }
