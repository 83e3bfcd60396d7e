// Options as keys and values.
#include "engine/options.h"

#include <string.h>

#include "base/text.h"
#include "cuda/backend.h"
#include "engine/shapes.h"

enum { OPTIONS_MOST_THREADS = 4096, OPTIONS_MOST_ORDINAL = 1023, OPTIONS_MOST_CHOICES = 4 };

typedef struct options_row options_row;
// `value` lasts as long as the options.
typedef brazen_status *options_parser(brazen_options *options, const options_row *row,
                                      const char *value, void *field);

struct options_row {
    const char *key;
    options_parser *parse;
    size_t offset;
    bool lasts; // an engine file keeps it
    struct {
        const char *name;
        int value;
    } choices[OPTIONS_MOST_CHOICES + 1];
};

static bool options_read_number(const char *digits, int most, int *number) {
    int64_t value;
    if (!text_is_integer(digits, 0, most, &value)) return false;
    *number = (int)value;
    return true;
}

static brazen_status *options_read_device(const char *name, options_device *device) {
    const char *digits = text_after(name, "cuda:");
    int ordinal = 0;
    if (strcmp(name, "auto") == 0)
        *device = (options_device){OPTIONS_DEVICE_AUTO};
    else if (strcmp(name, "cpu") == 0)
        *device = (options_device){OPTIONS_DEVICE_CPU};
    else if (strcmp(name, "cuda") == 0 ||
             (digits && options_read_number(digits, OPTIONS_MOST_ORDINAL, &ordinal)))
        *device = (options_device){OPTIONS_DEVICE_CUDA, ordinal, digits != NULL};
    else
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "there is no device '%s'; choose auto, cpu, cuda or cuda:N", name);
    return NULL;
}

static brazen_status *options_parse_device(brazen_options *options, const options_row *row,
                                           const char *value, void *field) {
    (void)options, (void)row;
    return options_read_device(value, field);
}

static brazen_status *options_parse_threads(brazen_options *options, const options_row *row,
                                            const char *value, void *field) {
    (void)options;
    if (options_read_number(value, OPTIONS_MOST_THREADS, field)) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "%s cannot be '%s'; give a number up to %d, or 0 for one on each core",
                         row->key, value, OPTIONS_MOST_THREADS);
}

static brazen_status *options_parse_text(brazen_options *options, const options_row *row,
                                         const char *value, void *field) {
    (void)options, (void)row;
    *(const char **)field = value;
    return NULL;
}

static brazen_status *options_parse_folder(brazen_options *options, const options_row *row,
                                           const char *value, void *field) {
    if (!*value)
        return status_create(BRAZEN_INVALID_ARGUMENT, "%s is empty; name a folder", row->key);
    return options_parse_text(options, row, value, field);
}

static brazen_status *options_parse_shapes(brazen_options *options, const options_row *row,
                                           const char *value, void *field) {
    STATUS_TRY(shapes_parse(value, &options->arena, &(shapes_list){0}));
    return options_parse_text(options, row, value, field);
}

// As 86, sm_86 or 8.6. Returns 0 for anything else.
static int options_read_architecture(const char *name, size_t length) {
    int architecture = 0;
    for (size_t index = text_after(name, "sm_") ? 3 : 0; index < length; index++) {
        if (name[index] == '.' && index + 2 == length) continue;
        if (name[index] < '0' || name[index] > '9' || architecture > INT16_MAX) return 0;
        architecture = architecture * 10 + (name[index] - '0');
    }
    return architecture;
}

static brazen_status *options_parse_architectures(brazen_options *options, const options_row *row,
                                                  const char *value, void *field) {
    options_architectures list = {0};
    for (size_t length = 0; *value; value += length + strspn(value + length, ", ")) {
        length = strcspn(value, ", ");
        const int architecture = options_read_architecture(value, length);
        if (!architecture)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "%s cannot hold '%.*s'; write compute capabilities, as in 86,89",
                                 row->key, (int)length, value);
        STATUS_TRY(cuda_check_architecture(architecture, &options->arena));
        int place = 0;
        while (place < list.count && list.items[place] != architecture) place++;
        if (place == list.count && place < OPTIONS_MOST_ARCHITECTURES)
            list.items[list.count++] = architecture;
    }
    *(options_architectures *)field = list;
    return NULL;
}

static brazen_status *options_parse_choice(brazen_options *options, const options_row *row,
                                           const char *value, void *field) {
    for (int index = 0; row->choices[index].name; index++) {
        if (strcmp(value, row->choices[index].name) != 0) continue;
        *(int *)field = row->choices[index].value;
        return NULL;
    }
    text names = {.arena = &options->arena};
    for (int index = 0; row->choices[index].name; index++)
        text_print(&names, "%s%s", index ? ", " : "", row->choices[index].name);
    STATUS_TRY_MEMORY(text_string(&names));
    return status_create(BRAZEN_INVALID_ARGUMENT, "%s cannot be '%s'; choose one of %s", row->key,
                         value, text_string(&names));
}

// clang-format off
#define FIELD(name) offsetof(brazen_options, name)
#define EDGE_TYPES {{"model", BRAZEN_UNDEFINED}, {"fp32", BRAZEN_FLOAT32}, {"fp16", BRAZEN_FLOAT16}}
static const options_row options_table[] = {
    {"device", options_parse_device, FIELD(device)},
    {"threads", options_parse_threads, FIELD(threads)},
    {"tensor_parallel", options_parse_choice, FIELD(is_tensor_parallel), .lasts = false,
     {{"off", false}, {"on", true}}},
    {"cache_dir", options_parse_folder, FIELD(cache_folder)},
    {"data_dir", options_parse_folder, FIELD(data_folder)},
    {"stored_kernels", options_parse_choice, FIELD(ignores_stored_kernels), .lasts = false,
     {{"use", false}, {"ignore", true}}},
    {"architectures", options_parse_architectures, FIELD(architectures)},
    {"precision", options_parse_choice, FIELD(precision), .lasts = true,
     {{"model", BRAZEN_UNDEFINED}, {"fp32", BRAZEN_FLOAT32}, {"fp16", BRAZEN_FLOAT16},
      {"bf16", BRAZEN_BFLOAT16}}},
    {"fp32_nodes", options_parse_text, FIELD(wide_nodes), .lasts = true},
    {"accumulate", options_parse_choice, FIELD(accumulates_narrow), .lasts = true,
     {{"fp32", false}, {"fp16", true}}},
    {"io_type", options_parse_choice, FIELD(input_type), .lasts = false, EDGE_TYPES},
    {"input_type", options_parse_choice, FIELD(input_type), .lasts = true, EDGE_TYPES},
    {"output_type", options_parse_choice, FIELD(output_type), .lasts = true, EDGE_TYPES},
    {"kernels", options_parse_choice, FIELD(family), .lasts = true,
     {{"best", BACKEND_BEST}, {"rtx", BACKEND_RTX}, {"rtx20", BACKEND_RTX20},
      {"general", BACKEND_GENERAL}}},
    {"vendor_libraries", options_parse_choice, FIELD(ignores_vendor), .lasts = true,
     {{"use", false}, {"ignore", true}}},
    {"fusion", options_parse_choice, FIELD(unfused), .lasts = true, {{"on", false}, {"off", true}}},
    {"min_shapes", options_parse_shapes, FIELD(shapes[PROFILES_MIN]), .lasts = true},
    {"opt_shapes", options_parse_shapes, FIELD(shapes[PROFILES_OPT]), .lasts = true},
    {"max_shapes", options_parse_shapes, FIELD(shapes[PROFILES_MAX]), .lasts = true},
};
// clang-format on

_Static_assert(ARRAY_COUNT(options_table) <= OPTIONS_MOST_KEYS, "each row has a setting");

static const options_row *options_find_row(const char *key) {
    for (size_t index = 0; index < ARRAY_COUNT(options_table); index++)
        if (strcmp(key, options_table[index].key) == 0) return &options_table[index];
    return NULL;
}

static brazen_status *options_apply(brazen_options *options, const options_row *row,
                                    options_setting setting) {
    STATUS_TRY(row->parse(options, row, setting.value, (char *)options + row->offset));
    options->settings[row - options_table] = setting;
    if (strcmp(row->key, "io_type") != 0) return NULL;
    STATUS_TRY(options_apply(options, options_find_row("input_type"), setting));
    return options_apply(options, options_find_row("output_type"), setting);
}

brazen_status *brazen_options_create(const brazen_allocator *allocator, brazen_options **options) {
    const brazen_allocator chosen = allocator ? *allocator : (brazen_allocator){0};
    STATUS_TRY_MEMORY(*options = memory_allocate(chosen, sizeof **options));
    **options = (brazen_options){.arena = {.allocator = chosen}};
    return NULL;
}

void brazen_options_destroy(brazen_options *options) {
    if (!options) return;
    const brazen_allocator allocator = options->arena.allocator;
    arena_release(&options->arena);
    memory_free(allocator, options);
}

static brazen_status *options_set(brazen_options *options, const char *key, const char *value,
                                  bool is_default) {
    if (!key || !value)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "an option's key or value is null; give both as text");
    const options_row *row = options_find_row(key);
    if (row) {
        STATUS_TRY_MEMORY(value = arena_copy_string(&options->arena, value));
        return options_apply(options, row, (options_setting){value, is_default});
    }
    text keys = {.arena = &options->arena};
    for (size_t index = 0; index < ARRAY_COUNT(options_table); index++)
        text_print(&keys, "%s%s", index ? ", " : "", options_table[index].key);
    STATUS_TRY_MEMORY(text_string(&keys));
    return status_create(BRAZEN_INVALID_ARGUMENT, "there is no option '%s'; choose one of %s", key,
                         text_string(&keys));
}

brazen_status *brazen_options_set(brazen_options *options, const char *key, const char *value) {
    return options_set(options, key, value, false);
}

brazen_status *options_set_default(brazen_options *options, const char *key, const char *value) {
    return options_set(options, key, value, true);
}

bool options_has(const brazen_options *options, const char *key) {
    return options->settings[options_find_row(key) - options_table].value != NULL;
}

void brazen_options_set_logger(brazen_options *options, brazen_logger logger) {
    options->logger = logger;
}

brazen_status *brazen_options_lend_file(brazen_options *options, const char *name,
                                        const void *bytes, size_t size) {
    if (!name || (!bytes && size))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "a lent file's name or bytes are null; give both");
    const char *copy = arena_copy_string(&options->arena, name);
    STATUS_TRY_MEMORY(copy);
    model_lent_file *file =
        ARENA_APPEND(&options->arena, options->lent_files, options->lent_file_count);
    STATUS_TRY_MEMORY(file);
    *file = (model_lent_file){copy, bytes, size};
    return NULL;
}

const brazen_options *options_or_defaults(const brazen_options *options) {
    static const brazen_options defaults = {0};
    return options ? options : &defaults;
}

brazen_status *options_choose_device(const brazen_options *options, options_device *device) {
    *device = options->device;
    if (device->kind != OPTIONS_DEVICE_UNSET) return NULL;
    const char *name = os_variable("BRAZEN_DEVICE");
    return status_at(options_read_device(name ? name : "auto", device), "BRAZEN_DEVICE");
}

model_options options_for_model(const brazen_options *options) {
    return (model_options){.allocator = options->arena.allocator,
                           .threads = options->threads,
                           .data_folder = options->data_folder,
                           .lent_files = options->lent_files,
                           .lent_file_count = options->lent_file_count};
}

// --- In engine files ---

void options_write_lasting(const brazen_options *options, text *pairs) {
    for (size_t index = 0; index < ARRAY_COUNT(options_table); index++) {
        const char *key = options_table[index].key, *value = options->settings[index].value;
        if (!options_table[index].lasts || !value) continue;
        text_append_bytes(pairs, key, strlen(key) + 1);
        text_append_bytes(pairs, value, strlen(value) + 1);
    }
}

// The bounds of a profile belong together, so giving one overrides them all.
static bool options_override(const brazen_options *given, const options_row *row) {
    if (row->parse == options_parse_shapes)
        return given->shapes[PROFILES_MIN] || given->shapes[PROFILES_OPT] ||
               given->shapes[PROFILES_MAX];
    const options_setting *setting = &given->settings[row - options_table];
    return setting->value && !setting->is_default;
}

brazen_status *options_merge(const brazen_options *given, os_mapping pairs,
                             brazen_options *merged) {
    *merged = *given;
    merged->arena = (arena){.allocator = given->arena.allocator};
    if (pairs.size == 0) return NULL;
    const char *key = arena_copy_text(&merged->arena, (const char *)pairs.bytes, pairs.size);
    STATUS_TRY_MEMORY(key);
    for (const char *end = key + pairs.size; key < end;) {
        const char *value = key + strlen(key) + 1;
        const options_row *row = options_find_row(key);
        if (!row || !row->lasts || value >= end)
            return status_create(BRAZEN_UNSUPPORTED,
                                 "the engine's serialization has the unknown option '%s'; update "
                                 "brazen, or build the engine again",
                                 key);
        if (!options_override(given, row))
            STATUS_TRY_AT(options_apply(merged, row, (options_setting){value}),
                          "the engine's serialization");
        key = value + strlen(value) + 1;
    }
    return NULL;
}
