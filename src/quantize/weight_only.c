// Replaces a model's MatMuls and Gathers of constant matrices, in its graph and its subgraphs. The
// new names are those that ONNX Runtime's quantizer gives.
#include "quantize/job.h"
#include "quantize/matrix.h"
#include "quantize/opset.h"
#include "quantize/table.h"

// The names of a matrix's quantized form, and then null.
typedef const char *part_names[QUANTIZE_PARTS + 1];

typedef struct rewriter {
    quantize_job *job;
    quantize_survey *survey;
    const quantize_settings *settings;
    thread_pool *pool;
    const char *tag;    // ends the names of codes and of nodes
    part_names *parts;  // by value, as a matrix and then as a table
    double total, done; // elements of the chosen nodes' weights
} rewriter;

static bool is_gather(const model_node *node) { return quantize_node_is(node, "Gather"); }

static const char **parts_of(const rewriter *rewriter, const model_node *node,
                             const quantize_value *matrix) {
    return rewriter->parts[2 * matrix->index + is_gather(node)];
}

// The weight that the node is to have quantized, or null.
static quantize_value *choose_matrix(const rewriter *rewriter, const quantize_scope *scope,
                                     const model_node *node) {
    const quantize_list listed = rewriter->settings->operators;
    const bool is_listed = listed.count
                               ? !*node->domain && quantize_list_matches(listed, node->type)
                               : quantize_node_is(node, "MatMul");
    if (!is_listed || node->input_count != 2 || node->output_count != 1) return NULL;
    quantize_value *matrix = quantize_input(scope, node, is_gather(node) ? 0 : 1);
    if (!matrix || !quantize_matrix_accepts(&matrix->weight)) return NULL;
    if (is_gather(node) && quantize_attribute(node, "axis", 0) != 0) return NULL;
    return quantize_settings_choose(rewriter->settings, model_node_label(node)) ? matrix : NULL;
}

static void count_matrices(rewriter *rewriter, const quantize_scope *scope) {
    for (size_t index = 0; index < scope->graph->node_count; index++) {
        quantize_value *matrix = choose_matrix(rewriter, scope, &scope->graph->nodes[index]);
        if (!matrix) continue;
        rewriter->total += (double)matrix->weight.count;
        matrix->fate = QUANTIZE_REPLACED;
        rewriter->job->node_count++;
    }
}

static brazen_status *add_parts(const rewriter *rewriter, const model_node *node,
                                const quantize_value *matrix) {
    const quantize_settings *settings = rewriter->settings;
    arena *arena = &rewriter->survey->model->arena;
    model_tensor parts[QUANTIZE_PARTS];
    STATUS_TRY(is_gather(node)
                   ? quantize_table(&matrix->weight, settings->block_size, settings->is_symmetric,
                                    arena, parts)
                   : quantize_matrix(&matrix->weight, settings, rewriter->pool, arena, parts));
    const char *stem =
        arena_print(arena, "%s%s_", matrix->name, settings->form == QUANTIZE_QDQ ? "_DQ" : "");
    STATUS_TRY_MEMORY(stem);
    const char *const endings[] = {rewriter->tag, quantize_is_bnb4(settings) ? "absmax" : "scales",
                                   "zero_points"};
    for (int index = 0; index < QUANTIZE_PARTS && parts[index].data; index++)
        parts_of(rewriter, node, matrix)[index] = quantize_add_weight(
            rewriter->survey, matrix->scope, stem, endings[index], parts[index]);
    return NULL;
}

static void name_after(const rewriter *rewriter, const model_node *node, const char *role) {
    model_editor *editor = &rewriter->survey->editor;
    if (!*node->name) return;
    const char *name =
        arena_print(&editor->model->arena, "%s%s_%s", node->name, role, rewriter->tag);
    editor->failed |= !name;
    model_set_name(editor, name);
}

static void add_operator(const rewriter *rewriter, const model_node *node,
                         const quantize_value *matrix) {
    const quantize_settings *settings = rewriter->settings;
    model_editor *editor = &rewriter->survey->editor;
    const char *const *parts = parts_of(rewriter, node, matrix);
    const bool is_bnb4 = quantize_is_bnb4(settings);
    QUANTIZE_NODE(rewriter->survey, is_bnb4 ? "MatMulBnb4" : "MatMulNBits", node->outputs[0],
                  node->inputs[0], parts[QUANTIZE_CODES], parts[QUANTIZE_SCALES],
                  parts[QUANTIZE_ZERO_POINTS]);
    name_after(rewriter, node, "");
    model_set_domain(editor, OP_MICROSOFT);
    model_set_integer(editor, "K", matrix->weight.extents[0]);
    model_set_integer(editor, "N", matrix->weight.extents[1]);
    if (settings->accuracy_level)
        model_set_integer(editor, "accuracy_level", settings->accuracy_level);
    if (!is_bnb4) model_set_integer(editor, "bits", settings->bits);
    model_set_integer(editor, "block_size", settings->block_size);
    if (is_bnb4) model_set_integer(editor, "quant_type", quantize_bnb4_type(settings));
}

static void add_gather(const rewriter *rewriter, const model_node *node,
                       const quantize_value *table) {
    model_editor *editor = &rewriter->survey->editor;
    const char *const *parts = parts_of(rewriter, node, table);
    QUANTIZE_NODE(rewriter->survey, "GatherBlockQuantized", node->outputs[0], parts[QUANTIZE_CODES],
                  node->inputs[1], parts[QUANTIZE_SCALES], parts[QUANTIZE_ZERO_POINTS]);
    name_after(rewriter, node, "");
    model_set_domain(editor, OP_MICROSOFT);
    model_set_integer(editor, "block_size", rewriter->settings->block_size);
    model_set_integer(editor, "gather_axis", 0);
    model_set_integer(editor, "quantize_axis", 1);
}

// Each MatMul gets a DequantizeLinear of its own, so that a runtime can fuse the two.
static void add_qdq(const rewriter *rewriter, const model_node *node,
                    const quantize_value *matrix) {
    quantize_survey *survey = rewriter->survey;
    const char *const *parts = parts_of(rewriter, node, matrix);
    const char *floats = quantize_name(survey, parts[QUANTIZE_CODES], "_output");
    quantize_add_node(survey, "DequantizeLinear", floats, parts);
    name_after(rewriter, node, "_DQ");
    model_set_integer(&survey->editor, "axis", 0);
    model_set_integer(&survey->editor, "block_size", rewriter->settings->block_size);
    QUANTIZE_NODE(survey, "MatMul", node->outputs[0], node->inputs[0], floats);
    name_after(rewriter, node, "_matmul");
}

static brazen_status *replace_node(rewriter *rewriter, const model_node *node,
                                   const quantize_value *matrix) {
    if (!parts_of(rewriter, node, matrix)[QUANTIZE_CODES])
        STATUS_TRY(model_at_node(add_parts(rewriter, node, matrix), node));
    if (is_gather(node))
        add_gather(rewriter, node, matrix);
    else if (rewriter->settings->form == QUANTIZE_QDQ)
        add_qdq(rewriter, node, matrix);
    else
        add_operator(rewriter, node, matrix);
    rewriter->done += (double)matrix->weight.count;
    return quantize_job_report(rewriter->job, "quantizing", rewriter->done / rewriter->total);
}

static brazen_status *replace_nodes(rewriter *rewriter, const quantize_scope *scope) {
    for (size_t index = 0; index < scope->graph->node_count; index++) {
        const model_node *node = &scope->graph->nodes[index];
        const quantize_value *matrix = choose_matrix(rewriter, scope, node);
        if (matrix)
            STATUS_TRY(replace_node(rewriter, node, matrix));
        else
            quantize_keep_node(rewriter->survey, node);
    }
    return quantize_replace_nodes(rewriter->survey, scope);
}

brazen_status *quantize_weight_only(quantize_job *job) {
    quantize_survey *survey = &job->survey;
    const quantize_settings *settings = &job->settings;
    arena *arena = &survey->model->arena;
    rewriter rewriter = {job, survey, settings};
    rewriter.tag = quantize_is_bnb4(settings) ? "Bnb4" : arena_print(arena, "Q%d", settings->bits);
    rewriter.parts = ARENA_NEW(arena, part_names, 2 * survey->value_count);
    STATUS_TRY_MEMORY(rewriter.tag && rewriter.parts);
    for (size_t index = 0; index < survey->scope_count; index++)
        count_matrices(&rewriter, survey->scopes[index]);
    if (job->node_count == 0) return NULL;
    const int opset = settings->bits == 2 ? QUANTIZE_OPSET_OF_2_BITS : QUANTIZE_OPSET_OF_BLOCKS;
    STATUS_TRY(settings->form == QUANTIZE_QDQ ? quantize_raise_opset(survey, opset)
                                              : quantize_import_contrib(survey->model));

    STATUS_TRY(thread_pool_create(arena->allocator, job->options->threads, &rewriter.pool));
    brazen_status *status = NULL;
    for (size_t index = 0; !status && index < survey->scope_count; index++)
        status = replace_nodes(&rewriter, survey->scopes[index]);
    thread_pool_destroy(rewriter.pool);
    return status;
}
