#include "generate/nodes.h"

step_nodes step_nodes_begin(model *model, const char *name) {
    step_nodes nodes = {model_edit_begin(model, name)};
    nodes.feed = model_edit_parameter(&nodes.editor);
    nodes.choices = model_edit_parameter(&nodes.editor);
    return nodes;
}

const char *step_column(step_nodes *nodes, int column) {
    return model_edit_slice(&nodes->editor, nodes->feed, 1, column, column + 1, 1);
}

const char *step_extent(step_nodes *nodes, const char *x, int axis) {
    const char *shape = STEP_NODE(nodes, "Shape", x);
    return STEP_NODE(nodes, "Gather", shape, STEP_LIST(nodes, axis));
}

const char *step_is_chosen(step_nodes *nodes, step_choice choice) {
    return model_edit_cast(&nodes->editor, step_extent(nodes, nodes->choices, (int)choice),
                           BRAZEN_BOOL);
}

const char *step_if_chosen(step_nodes *nodes, step_choice choice, size_t mark, const char *result,
                           const char *otherwise) {
    const model_graph chosen = model_edit_branch(&nodes->editor, mark, result);
    const model_graph other = model_edit_branch(&nodes->editor, mark, otherwise);
    return model_edit_if(&nodes->editor, step_is_chosen(nodes, choice), chosen, other);
}

const char *step_count_to(step_nodes *nodes, const char *count) {
    const char *start = STEP_NODE(nodes, "Squeeze", STEP_LIST(nodes, 0));
    const char *step = STEP_NODE(nodes, "Squeeze", STEP_LIST(nodes, 1));
    return STEP_NODE(nodes, "Range", start, STEP_NODE(nodes, "Squeeze", count), step);
}
