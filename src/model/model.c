#include "model/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/number.h"

brazen_status *model_create(brazen_allocator allocator, model **created) {
    arena arena = {.allocator = allocator};
    STATUS_TRY_MEMORY(*created = ARENA_NEW(&arena, model, 1));
    **created = (model){arena, .graph.name = "", .producer = "", .domain = "", .description = ""};
    return NULL;
}

void model_destroy(model *model) {
    if (!model) return;
    model_destroy(model->container);
    for (size_t index = 0; index < model->file_count; index++)
        os_unmap_file(&model->files[index].mapping);
    arena_release(&model->arena);
}

brazen_status *model_map_file(model *model, const char *path, os_mapping *mapping) {
    STATUS_TRY(os_map_file(path, mapping));
    return model_keep_file(model, path, *mapping);
}

static bool lies_below(const void *a, const void *b) { return (uintptr_t)a < (uintptr_t)b; }

static int compare_files(const void *a, const void *b) {
    const uint8_t *left = ((const model_file *)a)->mapping.bytes;
    const uint8_t *right = ((const model_file *)b)->mapping.bytes;
    return lies_below(right, left) - lies_below(left, right);
}

// A model may have a file for each tensor, and systems map them in any order. So `count` files lie
// in sorted runs whose lengths are the bits of that count. This is the length of the last.
static size_t last_run(size_t count) { return count & -count; }

brazen_status *model_keep_file(model *model, const char *path, os_mapping mapping) {
    model_file *file = ARENA_APPEND(&model->arena, model->files, model->file_count);
    if (!file) {
        os_unmap_file(&mapping);
        return status_no_memory();
    }
    *file = (model_file){mapping, os_resolve_path(&model->arena, path)};
    const size_t run = last_run(model->file_count);
    qsort(file + 1 - run, run, sizeof *file, compare_files);
    return NULL;
}

static int compare_with_file(const void *address, const void *file) {
    const os_mapping *mapping = &((const model_file *)file)->mapping;
    if (lies_below(address, mapping->bytes)) return -1;
    return !lies_below(address, mapping->bytes + mapping->size);
}

const model_file *model_file_at(const model *model, const void *address) {
    const model_file *file = NULL;
    for (size_t end = model->file_count; end > 0 && !file; end -= last_run(end))
        file = bsearch(address, model->files + end - last_run(end), last_run(end), sizeof *file,
                       compare_with_file);
    return file;
}

void model_release_pages(const model *model, const void *bytes, size_t size) {
    for (; model; model = model->container) {
        const model_file *file = model_file_at(model, bytes);
        if (file) os_release_pages(&file->mapping, bytes, size);
    }
}

bool model_has_source(const model *model, const char *path) {
    for (; model; model = model->container)
        for (size_t index = 0; index < model->file_count; index++) {
            const model_file *file = &model->files[index];
            const bool is_engine = file->mapping.bytes == model->engine_file.bytes;
            if (!is_engine && file->path && strcmp(file->path, path) == 0) return true;
        }
    return false;
}

static int version_in(const model_opset *opsets, size_t count, const char *domain) {
    for (size_t index = 0; index < count; index++)
        if (strcmp(opsets[index].domain, domain) == 0) return opsets[index].version;
    return 0;
}

int model_opset_version(const model *model, const model_function *function, const char *domain) {
    int version = function ? version_in(function->opsets, function->opset_count, domain) : 0;
    if (!version) version = version_in(model->opsets, model->opset_count, domain);
    return version || !*domain ? version : 1;
}

double model_element(const model_tensor *tensor, int64_t index) {
    const char *element = (const char *)tensor->data + (size_t)index * number_bytes(tensor->type);
    double number;
    number_convert(BRAZEN_FLOAT64, &number, tensor->type, element, 1);
    return number;
}

const model_attribute *model_attribute_named(const model_attribute *attributes, size_t count,
                                             const char *name) {
    for (size_t index = 0; index < count; index++)
        if (strcmp(attributes[index].name, name) == 0) return &attributes[index];
    return NULL;
}

const model_attribute *model_find_attribute(const model_node *node, const char *name) {
    return model_attribute_named(node->attributes, node->attribute_count, name);
}

brazen_status *model_at_node(brazen_status *status, const model_node *node) {
    return status_at(status, "node '%s' (%s)", model_node_label(node), node->type);
}
