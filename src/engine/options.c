// Options as keys and values.
#include "engine/options.h"

#include <string.h>

#include "base/text.h"

enum { OPTIONS_MOST_THREADS = 4096, OPTIONS_MOST_ORDINAL = 1023, OPTIONS_MOST_CHOICES = 4 };

typedef struct options_row options_row;
typedef brazen_status *options_parser(brazen_options *options, const options_row *row,
                                      const char *value, void *field);

struct options_row {
    const char *key;
    options_parser *parse;
    size_t offset;
    struct {
        const char *name;
        int value;
    } choices[OPTIONS_MOST_CHOICES + 1];
};

static bool options_read_number(const char *digits, int most, int *number) {
    int value = 0;
    for (const char *digit = digits; *digit; digit++) {
        if (*digit < '0' || *digit > '9') return false;
        value = value * 10 + (*digit - '0');
        if (value > most) return false;
    }
    if (*digits) *number = value;
    return *digits;
}

static brazen_status *options_read_device(const char *name, options_device *device) {
    static const char numbered[] = "cuda:";
    int ordinal = 0;
    if (strcmp(name, "auto") == 0)
        *device = (options_device){OPTIONS_DEVICE_AUTO};
    else if (strcmp(name, "cpu") == 0)
        *device = (options_device){OPTIONS_DEVICE_CPU};
    else if (strcmp(name, "cuda") == 0 ||
             (strncmp(name, numbered, strlen(numbered)) == 0 &&
              options_read_number(name + strlen(numbered), OPTIONS_MOST_ORDINAL, &ordinal)))
        *device = (options_device){OPTIONS_DEVICE_CUDA, ordinal};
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

static brazen_status *options_parse_folder(brazen_options *options, const options_row *row,
                                           const char *value, void *field) {
    if (!*value)
        return status_create(BRAZEN_INVALID_ARGUMENT, "%s is empty; name a folder", row->key);
    const char *copy = arena_copy_text(&options->arena, value, strlen(value));
    STATUS_TRY_MEMORY(copy);
    *(const char **)field = copy;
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
static const options_row options_table[] = {
    {"device", options_parse_device, offsetof(brazen_options, device)},
    {"precision", options_parse_choice, offsetof(brazen_options, precision),
     {{"model", BRAZEN_UNDEFINED}, {"fp32", BRAZEN_FLOAT32}, {"fp16", BRAZEN_FLOAT16},
      {"bf16", BRAZEN_BFLOAT16}}},
    {"io_type", options_parse_choice, offsetof(brazen_options, io_type),
     {{"model", BRAZEN_UNDEFINED}, {"fp32", BRAZEN_FLOAT32}, {"fp16", BRAZEN_FLOAT16}}},
    {"threads", options_parse_threads, offsetof(brazen_options, threads)},
    {"kernels", options_parse_choice, offsetof(brazen_options, family),
     {{"best", BACKEND_BEST}, {"rtx", BACKEND_RTX}, {"rtx20", BACKEND_RTX20}, {"general", BACKEND_GENERAL}}},
    {"fusion", options_parse_choice, offsetof(brazen_options, unfused),
     {{"on", false}, {"off", true}}},
    {"cache_dir", options_parse_folder, offsetof(brazen_options, cache_folder)},
    {"data_dir", options_parse_folder, offsetof(brazen_options, data_folder)},
};
// clang-format on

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

brazen_status *brazen_options_set(brazen_options *options, const char *key, const char *value) {
    if (!key || !value)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "an option's key or value is null; give both as text");
    const options_row *end = options_table + ARRAY_COUNT(options_table);
    for (const options_row *row = options_table; row < end; row++)
        if (strcmp(key, row->key) == 0)
            return row->parse(options, row, value, (char *)options + row->offset);

    text keys = {.arena = &options->arena};
    for (const options_row *row = options_table; row < end; row++)
        text_print(&keys, "%s%s", row == options_table ? "" : ", ", row->key);
    STATUS_TRY_MEMORY(text_string(&keys));
    return status_create(BRAZEN_INVALID_ARGUMENT, "there is no option '%s'; choose one of %s", key,
                         text_string(&keys));
}

void brazen_options_set_logger(brazen_options *options, brazen_logger logger) {
    options->logger = logger;
}

brazen_status *brazen_options_lend_file(brazen_options *options, const char *name,
                                        const void *bytes, size_t size) {
    if (!name || (!bytes && size))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "a lent file's name or bytes are null; give both");
    for (size_t index = 0; index < options->lent_file_count; index++) {
        model_lent_file *earlier = &options->lent_files[index];
        if (strcmp(earlier->name, name) != 0) continue;
        *earlier = (model_lent_file){earlier->name, bytes, size};
        return NULL;
    }
    const char *copy = arena_copy_text(&options->arena, name, strlen(name));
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
                           .data_folder = options->data_folder,
                           .lent_files = options->lent_files,
                           .lent_file_count = options->lent_file_count};
}
