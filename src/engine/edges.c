#include "engine/edges.h"

static bool edges_is_packed(brazen_type type) {
    const number_format *format = number_format_of(type);
    return format->class != NUMBER_BOOL && format->bits < 8;
}

static graph_value *edges_import_strings(graph_builder *builder, const ports_tensor *tensor) {
    const char *const *strings = tensor->data;
    for (size_t index = 0; index < tensor->size / sizeof *strings; index++)
        if (!strings[index])
            return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                              "string %zu is null; give an empty one instead", index);
    return graph_constant(builder, BRAZEN_STRING, tensor->shape, strings, GRAPH_FROM_SHAPES);
}

static graph_value *edges_import_tensor(graph_builder *builder, const ports_tensor *tensor,
                                        int slot, brazen_type model_type) {
    if (tensor->type == BRAZEN_STRING) return edges_import_strings(builder, tensor);
    if (edges_is_packed(tensor->type)) {
        const graph_shape flat = GRAPH_SHAPE((int64_t)tensor->size);
        return graph_unpack(builder, graph_input(builder, slot, BRAZEN_UINT8, flat), tensor->type,
                            tensor->shape);
    }
    graph_value *value = graph_input(builder, slot, tensor->type, tensor->shape);
    const bool differs = model_type != BRAZEN_UNDEFINED && model_type != tensor->type;
    return differs ? graph_cast(builder, value, model_type) : value;
}

static brazen_status *edges_import_port(graph_builder *builder, const brazen_port *port,
                                        const ports_binding *binding, int first_slot,
                                        op_value *value) {
    graph_begin_node(builder, port->name, GRAPH_FROM_RUN);
    graph_value **items = ARENA_NEW(builder->arena, graph_value *, binding->count);
    STATUS_TRY_MEMORY(items);
    for (size_t index = 0; index < binding->count; index++)
        items[index] = edges_import_tensor(builder, &binding->tensors[index],
                                           first_slot + (int)index, port->type);
    *value = port->flags & BRAZEN_PORT_SEQUENCE
                 ? (op_value){OP_SEQUENCE, .items = items, .count = binding->count}
                 : (op_value){OP_TENSOR, .tensor = items[0]};
    return graph_take_status(builder);
}

brazen_status *edges_import(const brazen_engine *engine, const ports_binding *bindings,
                            graph_builder *builder, edges_inputs *inputs) {
    *inputs = (edges_inputs){
        .values = ARENA_NEW(builder->arena, op_value, engine->inputs.count),
        .seed = graph_input(builder, PLAN_SEED_SLOT, BRAZEN_UINT64, (graph_shape){0}),
    };
    STATUS_TRY_MEMORY(inputs->values);
    int slot = PLAN_FIRST_INPUT_SLOT;
    for (size_t index = 0; index < engine->inputs.count; index++) {
        const ports_binding *binding = &bindings[index];
        if (!binding->is_bound) continue;
        const size_t position = engine->inputs.positions[index];
        const brazen_port *port = &engine->model->graph.inputs[position];
        STATUS_TRY_AT(edges_import_port(builder, port, binding, slot, &inputs->values[position]),
                      "input '%s'", port->name);
        for (size_t item = 0; item < binding->count; item++, slot++)
            inputs->has_strings |= binding->tensors[item].type == BRAZEN_STRING;
    }
    return graph_take_status(builder);
}

static brazen_status *edges_export_tensor(graph_builder *builder, graph_value *value,
                                          brazen_type io_type, size_t first_slot,
                                          edges_outputs *outputs, plan_tensor *tensor) {
    const brazen_type type = ports_outer_type(value->type, io_type);
    *tensor = (plan_tensor){type, value->shape, number_packed_size(type, graph_count(value)),
                            first_slot + outputs->value_count};
    if (tensor->size == 0) return NULL;
    if (type != value->type) value = graph_cast(builder, value, type);
    if (edges_is_packed(type)) value = graph_pack(builder, value);
    graph_value **place = ARENA_APPEND(builder->arena, outputs->values, outputs->value_count);
    STATUS_TRY_MEMORY(place);
    *place = value;
    return graph_take_status(builder);
}

brazen_status *edges_export(const brazen_engine *engine, const op_value *results, size_t first_slot,
                            graph_builder *builder, edges_outputs *outputs) {
    *outputs = (edges_outputs){ARENA_NEW(builder->arena, plan_output, engine->outputs.count)};
    STATUS_TRY_MEMORY(outputs->by_port);
    for (size_t index = 0; index < engine->outputs.count; index++) {
        const op_value *result = &results[engine->outputs.positions[index]];
        const bool is_sequence = result->kind == OP_SEQUENCE;
        graph_value *const *values = is_sequence ? result->items : &result->tensor;
        plan_output *output = &outputs->by_port[index];
        output->kind = result->kind;
        output->count = is_sequence ? result->count : result->kind == OP_TENSOR;
        STATUS_TRY_MEMORY(output->tensors = ARENA_NEW(builder->arena, plan_tensor, output->count));
        graph_begin_node(builder, engine->outputs.items[index].name, GRAPH_FROM_RUN);
        for (size_t item = 0; item < output->count; item++)
            STATUS_TRY(edges_export_tensor(builder, values[item], engine->output_type, first_slot,
                                           outputs, &output->tensors[item]));
    }
    return NULL;
}
