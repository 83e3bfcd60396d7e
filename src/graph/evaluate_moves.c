// Evaluates the primitives that move elements without looking at them.
#include <string.h>

#include "graph/evaluate.h"

static void graph_move(const graph_evaluation *evaluation, int64_t target, const graph_value *x,
                       int64_t source, int64_t count) {
    const size_t size = number_bytes(x->type);
    memcpy(evaluation->result + (size_t)target * size,
           (const unsigned char *)x->data + (size_t)source * size, (size_t)count * size);
}

brazen_status *graph_evaluate_iota(const graph_evaluation *evaluation) {
    int64_t *result = (void *)evaluation->result;
    for (int64_t index = 0; index < evaluation->value->shape.extents[0]; index++)
        result[index] = index;
    return NULL;
}

brazen_status *graph_evaluate_view(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value, *x = value->inputs[0];
    const graph_view *view = &value->view;
    int64_t point[GRAPH_MAX_RANK] = {0}, source[GRAPH_MAX_RANK], index = 0;
    do {
        memcpy(source, view->starts, sizeof source);
        for (int axis = 0; axis < value->shape.rank; axis++)
            if (view->steps[axis]) source[view->sources[axis]] += view->steps[axis] * point[axis];
        graph_move(evaluation, index++, x, graph_position(&x->shape, source), 1);
    } while (graph_next_point(&value->shape, point));
    return NULL;
}

brazen_status *graph_evaluate_pad(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value, *x = value->inputs[0];
    int64_t point[GRAPH_MAX_RANK] = {0}, source[GRAPH_MAX_RANK] = {0}, index = 0;
    do {
        for (int axis = 0; axis < value->shape.rank; axis++)
            source[axis] = point[axis] - value->pad_before[axis];
        const int64_t position = graph_position(&x->shape, source);
        graph_move(evaluation, index++, position < 0 ? value->inputs[1] : x, MAX(position, 0), 1);
    } while (graph_next_point(&value->shape, point));
    return NULL;
}

brazen_status *graph_evaluate_concat(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value;
    const int64_t rows = graph_shape_span(&value->shape, 0, value->axis);
    int64_t index = 0;
    for (int64_t row = 0; row < rows; row++)
        for (int piece = 0; piece < value->input_count; piece++) {
            const int64_t length = graph_count(value->inputs[piece]) / rows;
            graph_move(evaluation, index, value->inputs[piece], row * length, length);
            index += length;
        }
    return NULL;
}

int64_t graph_indexed_position(const graph_value *x, graph_value *const *indices, int64_t index) {
    int64_t point[GRAPH_MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        memcpy(&point[axis],
               (const unsigned char *)indices[axis]->data + (size_t)index * sizeof *point,
               sizeof *point);
    return graph_position(&x->shape, point);
}

brazen_status *graph_evaluate_gather(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value, *x = value->inputs[0];
    for (int64_t index = 0, count = graph_count(value); index < count; index++) {
        const int64_t position = graph_indexed_position(x, value->inputs + 1, index);
        if (position >= 0) graph_move(evaluation, index, x, position, 1);
    }
    return NULL;
}
