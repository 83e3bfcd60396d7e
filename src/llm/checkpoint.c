#include "llm/checkpoint.h"

#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "llm/prequantized.h"
#include "model/folder.h"

static const struct {
    const char *name;
    brazen_type type;
} known_types[] = {{"BF16", BRAZEN_BFLOAT16},
                   {"F16", BRAZEN_FLOAT16},
                   {"F32", BRAZEN_FLOAT32},
                   {"I32", BRAZEN_INT32}};

// How checkpoints spell the start of a name, and how a plain text model does.
static const struct {
    const char *stored, *plain;
} prefixes[] = {
    {"base_model.model.", ""},
    {"language_model.", ""},
    {"model.language_model.", "model."},
};

static const char *plain_name(arena *arena, const char *name) {
    for (size_t index = 0; name && index < ARRAY_COUNT(prefixes); index++) {
        const char *rest = text_after(name, prefixes[index].stored);
        if (rest) name = arena_print(arena, "%s%s", prefixes[index].plain, rest);
    }
    return name ? arena_copy_string(arena, name) : NULL;
}

static int64_t list_item(json_object *list, size_t index) {
    return list ? json_object_get_int64(json_object_array_get_idx(list, index)) : 0;
}

static void describe_tensor(json_document *header, json_object *entry, os_mapping data,
                            llm_tensor *tensor) {
    const char *type = json_string(header, entry, "dtype", "");
    json_object *shape = json_member(header, entry, "shape", json_type_array);
    json_object *offsets = json_member(header, entry, "data_offsets", json_type_array);
    const size_t rank = json_length(shape);
    if (rank < 1 || rank > 2) return;
    tensor->rows = rank == 2 ? list_item(shape, 0) : 1;
    tensor->columns = list_item(shape, rank - 1);
    if (MIN(tensor->rows, tensor->columns) < 1) return;
    if (MAX(tensor->rows, tensor->columns) > JSON_LARGEST_COUNT) return;
    for (size_t index = 0; index < ARRAY_COUNT(known_types); index++)
        if (strcmp(type, known_types[index].name) == 0) tensor->type = known_types[index].type;
    if (tensor->type == BRAZEN_UNDEFINED) return;

    const uint64_t start = (uint64_t)list_item(offsets, 0), end = (uint64_t)list_item(offsets, 1);
    if (start <= end && end <= data.size &&
        end - start == number_packed_size(tensor->type, tensor->rows * tensor->columns))
        tensor->data = data.bytes + start;
    else
        json_fail(header, BRAZEN_INVALID_MODEL,
                  "the data of '%s' are cut short or misplaced; download the file again",
                  tensor->name);
}

llm_tensor *llm_checkpoint_add(llm_checkpoint *checkpoint, const char *stored_name) {
    arena *arena = &checkpoint->owner->arena;
    llm_tensor *tensor = ARENA_NEW(arena, llm_tensor, 1);
    const char *name = plain_name(arena, stored_name);
    void **place = name ? hash_table_insert(&checkpoint->by_name, name, strlen(name)) : NULL;
    if (!tensor || !place || !ARENA_APPEND(arena, checkpoint->tensors, checkpoint->count))
        return NULL;
    tensor->name = name;
    checkpoint->tensors[checkpoint->count - 1] = *place = tensor;
    return tensor;
}

static brazen_status *add_tensors(llm_checkpoint *checkpoint, json_document *header,
                                  os_mapping data) {
    if (header->status) return NULL;
    json_object_iter entry;
    json_object_object_foreachC(header->root, entry) {
        if (strcmp(entry.key, "__metadata__") == 0) continue;
        llm_tensor *tensor = llm_checkpoint_add(checkpoint, entry.key);
        STATUS_TRY_MEMORY(tensor);
        describe_tensor(header, entry.val, data, tensor);
    }
    return NULL;
}

brazen_status *llm_checkpoint_add_file(llm_checkpoint *checkpoint, const char *folder,
                                       const char *name) {
    const char *path;
    os_mapping file;
    STATUS_TRY(folder_map(checkpoint->owner, folder, name, &path, &file));
    uint64_t size = 0;
    if (file.size >= sizeof size) memcpy(&size, file.bytes, sizeof size);
    if (size == 0 || size > file.size - sizeof size)
        return status_create(BRAZEN_INVALID_MODEL,
                             "%s: it is not a whole safetensors file; download it again", path);
    const uint8_t *text = file.bytes + sizeof size;
    json_document header = json_parse(path, (span){(const char *)text, size});
    brazen_status *status =
        add_tensors(checkpoint, &header, (os_mapping){text + size, file.size - sizeof size - size});
    return status_first(status, json_close(&header));
}

// A shard is opened for the first of its tensors that the index names.
static brazen_status *add_shards(llm_checkpoint *checkpoint, const char *folder,
                                 json_document *index) {
    json_object *shards = json_member(index, index->root, "weight_map", json_type_object);
    if (!shards) {
        json_fail(index, BRAZEN_INVALID_MODEL, "'weight_map' is missing; download it again");
        return NULL;
    }
    json_object_iter entry;
    json_object_object_foreachC(shards, entry) {
        const char *shard = json_string(index, shards, entry.key, "");
        const char *name = plain_name(&checkpoint->owner->arena, entry.key);
        STATUS_TRY_MEMORY(name);
        if (os_file_name(shard) != shard)
            json_fail(index, BRAZEN_INVALID_MODEL,
                      "the shard '%s' is in another folder; put it beside the index", shard);
        if (index->status || llm_checkpoint_find(checkpoint, name)) continue;
        STATUS_TRY(llm_checkpoint_add_file(checkpoint, folder, shard));
        if (!llm_checkpoint_find(checkpoint, name))
            json_fail(index, BRAZEN_INVALID_MODEL, "'%s' lacks '%s'; download both again", shard,
                      entry.key);
    }
    return NULL;
}

brazen_status *llm_checkpoint_open(llm_checkpoint *checkpoint, const char *folder) {
    static const char whole[] = "model.safetensors", sharded[] = "model.safetensors.index.json";
    if (folder_has_file(folder, whole)) return llm_checkpoint_add_file(checkpoint, folder, whole);
    if (!folder_has_file(folder, sharded))
        return status_create(BRAZEN_FILE_ERROR,
                             "'%s' holds neither %s nor %s; save the weights as safetensors",
                             folder, whole, sharded);
    json_document index = json_open(checkpoint->owner, folder, sharded);
    brazen_status *status = add_shards(checkpoint, folder, &index);
    return status_first(status, json_close(&index));
}

llm_tensor *llm_checkpoint_find(const llm_checkpoint *checkpoint, const char *name) {
    return hash_table_find(&checkpoint->by_name, name, strlen(name));
}

void llm_tensor_read(const llm_tensor *tensor, int64_t row, int64_t first_column, int64_t count,
                     float *values) {
    const int64_t first = row * tensor->columns + first_column;
    if (tensor->codes)
        llm_codes_dequantize(tensor->codes, row, first_column, count, values);
    else
        number_convert(BRAZEN_FLOAT32, values, tensor->type,
                       tensor->data + number_packed_size(tensor->type, first), (size_t)count);
    for (int64_t term = 0; term < tensor->rank; term++) {
        const float factor = tensor->up[row * tensor->rank + term];
        const float *down = tensor->down + term * tensor->columns + first_column;
        for (int64_t column = 0; column < count; column++) values[column] += factor * down[column];
    }
}
