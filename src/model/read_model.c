// ModelProto and FunctionProto, from a file or from bytes.
#include "model/reader.h"

#include "model/diagnose.h"

enum { FIRST_IR_WITH_OPSETS = 3 };

static brazen_status *read_opset(reader *reader, wire_span message, model_opset *opset) {
    STATUS_TRY(reader_check(message));
    const int64_t version = (int64_t)wire_find(message, OPSET_VERSION).value;
    opset->version = (int)MAX(MIN(version, INT32_MAX), 0);
    return reader_domain(reader, wire_find(message, OPSET_DOMAIN).span, &opset->domain);
}

static brazen_status *read_property(reader *reader, wire_span message, model_property *property) {
    STATUS_TRY(reader_check(message));
    STATUS_TRY(reader_string(reader, wire_find(message, PROPERTY_KEY).span, &property->key));
    return reader_string(reader, wire_find(message, PROPERTY_VALUE).span, &property->value);
}

// --- Functions ---

static brazen_status *read_parameter(reader *reader, wire_span name, brazen_port *port) {
    port->rank = -1;
    return reader_string(reader, name, &port->name);
}

static brazen_status *read_function_field(reader *reader, const wire_field *field, void *target) {
    model_function *function = target;
    model_graph *body = &function->body;
    const wire_span span = field->span;
    switch (field->tag) {
    case FUNCTION_NAME: return reader_string(reader, span, &function->name);
    case FUNCTION_DOMAIN: return reader_domain(reader, span, &function->domain);
    case FUNCTION_OVERLOAD: return reader_string(reader, span, &function->overload);
    case FUNCTION_INPUT:
        return READER_APPEND(reader, read_parameter, span, body->inputs, body->input_count);
    case FUNCTION_OUTPUT:
        return READER_APPEND(reader, read_parameter, span, body->outputs, body->output_count);
    case FUNCTION_NODE:
        return READER_APPEND(reader, reader_node, span, body->nodes, body->node_count);
    case FUNCTION_OPSET:
        return READER_APPEND(reader, read_opset, span, function->opsets, function->opset_count);
    case FUNCTION_DEFAULT:
        return READER_APPEND(reader, reader_attribute, span, function->defaults,
                             function->default_count);
    default: return NULL;
    }
}

static brazen_status *read_function(reader *reader, wire_span message, model_function *function) {
    *function = (model_function){.name = "", .domain = "", .overload = ""};
    STATUS_TRY_AT(reader_message(reader, message, read_function_field, function), "function '%s'",
                  function->name);
    function->body.name = function->name;
    return NULL;
}

// --- Models ---

static brazen_status *read_model_field(reader *reader, const wire_field *field, void *target) {
    model *model = target;
    const wire_span span = field->span;
    switch (field->tag) {
    case MODEL_VERSION: model->version = (int64_t)field->value; return NULL;
    case MODEL_PRODUCER: return reader_string(reader, span, &model->producer);
    case MODEL_DOMAIN: return reader_string(reader, span, &model->domain);
    case MODEL_DESCRIPTION: return reader_string(reader, span, &model->description);
    case MODEL_MAIN_GRAPH: return reader_graph(reader, span, &model->graph);
    case MODEL_OPSET:
        return READER_APPEND(reader, read_opset, span, model->opsets, model->opset_count);
    case MODEL_PROPERTY:
        return READER_APPEND(reader, read_property, span, model->metadata, model->metadata_count);
    case MODEL_FUNCTION:
        return READER_APPEND(reader, read_function, span, model->functions, model->function_count);
    default: return NULL;
    }
}

// The opsets follow the graph, so a file that was cut between the two is well-formed.
static brazen_status *require_opset(model *model, wire_span file) {
    if (model->opset_count > 0) return NULL;
    const uint64_t ir_version = wire_find(file, MODEL_IR_VERSION).value;
    if (ir_version == 0 || ir_version >= FIRST_IR_WITH_OPSETS)
        return status_create(BRAZEN_INVALID_MODEL, "the model names no opset, so the file may be "
                                                   "truncated; download or export it again");
    model_opset *opset = ARENA_APPEND(&model->arena, model->opsets, model->opset_count);
    STATUS_TRY_MEMORY(opset);
    *opset = (model_opset){"", 1};
    return NULL;
}

static brazen_status *read_model(model *model, wire_span file, const model_options *options) {
    STATUS_TRY(diagnose_file(file));
    arena scratch = {.allocator = options->allocator};
    external_data external = {model, options, options->path, .files = {.arena = &scratch}};
    brazen_status *status =
        reader_message(&(reader){&model->arena, &external}, file, read_model_field, model);
    arena_release(&scratch);
    STATUS_TRY(status);
    STATUS_TRY(require_opset(model, file));
    return model_sort(model);
}

static brazen_status *discard_on_failure(brazen_status *status, model **model) {
    if (status) {
        model_destroy(*model);
        *model = NULL;
    }
    return status;
}

brazen_status *model_read_bytes(const void *bytes, size_t size, const model_options *options,
                                model **model) {
    const model_options chosen = options ? *options : (model_options){0};
    STATUS_TRY(model_create(chosen.allocator, model));
    return discard_on_failure(read_model(*model, (wire_span){bytes, size}, &chosen), model);
}

static brazen_status *refuse_folder(const char *path, brazen_allocator allocator) {
    arena scratch = {.allocator = allocator};
    brazen_status *status = status_at(diagnose_folder(&scratch, path), "%s", path);
    arena_release(&scratch);
    return status;
}

brazen_status *model_read_file_with(model_reader *read, const char *path,
                                    const model_options *options, model **model) {
    *model = NULL;
    model_options chosen = options ? *options : (model_options){0};
    chosen.path = path;
    if (os_file_kind_of(path) == OS_FOLDER) return refuse_folder(path, chosen.allocator);
    os_mapping file;
    STATUS_TRY(os_map_file(path, &file));
    brazen_status *status = status_at(read(file.bytes, file.size, &chosen, model), "%s", path);
    if (status)
        os_unmap_file(&file);
    else
        status = model_keep_file(*model, path, file);
    return discard_on_failure(status, model);
}

brazen_status *model_read_file(const char *path, const model_options *options, model **model) {
    return model_read_file_with(model_read_bytes, path, options, model);
}
