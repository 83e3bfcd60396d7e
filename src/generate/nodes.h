// Small steps that the rewrite of a decoder and the sampler share. Numbers are lists of one.
#pragma once

#include "generate/step.h"
#include "model/edit.h"

// The parameters that come first in each of their functions.
typedef struct step_nodes {
    model_editor editor;
    const char *feed, *choices;
} step_nodes;

#define STEP_NODE(nodes, ...) MODEL_NODE(&(nodes)->editor, __VA_ARGS__)
#define STEP_LIST(nodes, ...) MODEL_INTEGERS_OF(&(nodes)->editor, __VA_ARGS__)
#define STEP_JOIN(nodes, ...) MODEL_JOIN(&(nodes)->editor, __VA_ARGS__)

step_nodes step_nodes_begin(model *model, const char *name);

// As [batch, 1].
const char *step_column(step_nodes *nodes, int column);

const char *step_extent(step_nodes *nodes, const char *x, int axis);
const char *step_is_chosen(step_nodes *nodes, step_choice choice);

// What the nodes since the mark give if the choice is made, and else `otherwise`.
const char *step_if_chosen(step_nodes *nodes, step_choice choice, size_t mark, const char *result,
                           const char *otherwise);

// 0, 1, 2... as int64.
const char *step_count_to(step_nodes *nodes, const char *count);
