#include "media/nodes.h"

const char *nodes_times(model_editor *editor, const char *x, double factor) {
    return factor == 1 ? x : MODEL_NODE(editor, "Mul", x, model_edit_float(editor, (float)factor));
}

const char *nodes_plus(model_editor *editor, const char *x, double term) {
    return term == 0 ? x : MODEL_NODE(editor, "Add", x, model_edit_float(editor, (float)term));
}

const char *nodes_clip(model_editor *editor, const char *x, double least, double most) {
    const char *low = model_edit_float(editor, (float)least);
    return MODEL_NODE(editor, "Clip", x, low, model_edit_float(editor, (float)most));
}

const char *nodes_channels(model_editor *editor, const char *planes, int first, int count) {
    return model_edit_slice(editor, planes, CHANNELS, first, first + count, 1);
}

const char *nodes_size(model_editor *editor, const char *planes) {
    const char *size = MODEL_NODE(editor, "Shape", planes);
    model_set_integer(editor, "start", HEIGHT);
    return size;
}

void nodes_choose_bicubic(model_editor *editor) {
    model_set_string(editor, "mode", "cubic");
    model_set_float(editor, "cubic_coeff_a", -0.5f);
}

const char *nodes_resize(model_editor *editor, const char *planes, const char *other) {
    const char *result = MODEL_NODE(editor, "Resize", planes, "", "", nodes_size(editor, other));
    model_set_integers(editor, "axes", (int64_t[]){HEIGHT, WIDTH}, 2);
    nodes_choose_bicubic(editor);
    model_set_integer(editor, "exclude_outside", 1);
    return result;
}
