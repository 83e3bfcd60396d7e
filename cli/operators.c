#include "operators.h"

#include <stdlib.h>
#include <string.h>

#include "ops/lower.h"
#include "print.h"

typedef struct operator_tally {
    const char *name;
    size_t count;
    bool is_function, unsupported;
} operator_tally;

typedef struct census {
    arena *arena;
    hash_table by_name;
    operator_tally **tallies;
    size_t tally_count;
} census;

static operator_tally *tally_of(census *census, const char *domain, const char *type) {
    const char *name = arena_print(census->arena, "%s%s%s", domain, *domain ? "." : "", type);
    void **place = name ? hash_table_insert(&census->by_name, name, strlen(name)) : NULL;
    if (!place || *place) return place ? *place : NULL;
    operator_tally **listed = ARENA_APPEND(census->arena, census->tallies, census->tally_count);
    if (!listed) return NULL;
    return *place = *listed =
               arena_copy(census->arena, &(operator_tally){name}, 1, sizeof **listed);
}

static brazen_status *count_graph(census *census, const model *model,
                                  const model_function *function, const model_graph *graph) {
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        operator_tally *tally = tally_of(census, node->domain, node->type);
        STATUS_TRY_MEMORY(tally);
        tally->count++;
        const int opset = model_opset_version(model, function, node->domain);
        if (!tally->is_function && !op_is_supported(node->domain, node->type, opset))
            tally->unsupported = true;
        for (size_t number = 0; number < node->attribute_count; number++) {
            const model_attribute *attribute = &node->attributes[number];
            if (attribute->kind == MODEL_GRAPH && !attribute->reference)
                STATUS_TRY(count_graph(census, model, function, attribute->graph));
        }
    }
    return NULL;
}

static brazen_status *count_model(census *census, const model *model) {
    for (size_t index = 0; index < model->function_count; index++) {
        const model_function *function = &model->functions[index];
        operator_tally *tally = tally_of(census, function->domain, function->name);
        STATUS_TRY_MEMORY(tally);
        tally->is_function = true;
    }
    for (size_t index = 0; index < model->function_count; index++) {
        const model_function *function = &model->functions[index];
        STATUS_TRY(count_graph(census, model, function, &function->body));
    }
    return count_graph(census, model, NULL, &model->graph);
}

static int commonest_first(const void *left, const void *right) {
    const operator_tally *a = *(operator_tally *const *)left, *b = *(operator_tally *const *)right;
    return a->count == b->count ? strcmp(a->name, b->name) : a->count > b->count ? -1 : 1;
}

brazen_status *cli_print_operators(const model *model, arena *arena) {
    census census = {arena, {.arena = arena}};
    STATUS_TRY(count_model(&census, model));
    if (census.tally_count == 0) return NULL;
    qsort(census.tallies, census.tally_count, sizeof(operator_tally *), commonest_first);
    printf("\noperators\n");
    for (size_t index = 0; index < census.tally_count; index++) {
        const operator_tally *tally = census.tallies[index];
        printf("  %6zu  ", tally->count);
        cli_print_text(stdout, tally->name);
        puts(tally->unsupported ? " (unsupported)" : tally->is_function ? " (function)" : "");
    }
    return NULL;
}
