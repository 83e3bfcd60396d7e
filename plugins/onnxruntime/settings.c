#include "settings.h"

#include <string.h>

#include "base/text.h"

static const char settings_prefix[] = "ep.brazenexecutionprovider.";

typedef enum settings_kind {
    SETTINGS_ENGINE,    // is the engine's option `target`
    SETTINGS_PRECISION, // a switch that asks for the precision `target`
    SETTINGS_SWITCH,    // these three go to `field`, if there is one
    SETTINGS_NUMBER,
    SETTINGS_TEXT,
    SETTINGS_REFUSED, // a switch that must be off; `target` says why
} settings_kind;

typedef struct settings_row {
    const char *key;
    settings_kind kind;
    const char *target;
    size_t field; // 0 for an option that is checked, but has nothing to change in brazen
} settings_row;

#define FIELD(name) .field = offsetof(settings, name)

// They take effect in this order, so that our own names prevail.
static const settings_row settings_provider_rows[] = {
    {"device_id", SETTINGS_NUMBER, FIELD(device_id)},
    {"user_compute_stream", SETTINGS_NUMBER, FIELD(stream)},
    {"has_user_compute_stream", SETTINGS_SWITCH},

    {"trt_profile_min_shapes", SETTINGS_ENGINE, "min_shapes"},
    {"trt_profile_opt_shapes", SETTINGS_ENGINE, "opt_shapes"},
    {"trt_profile_max_shapes", SETTINGS_ENGINE, "max_shapes"},
    {"trt_bf16_enable", SETTINGS_PRECISION, "bf16"},
    {"trt_fp16_enable", SETTINGS_PRECISION, "fp16"},
    {"trt_int8_enable", SETTINGS_SWITCH},
    {"trt_layer_norm_fp32_fallback", SETTINGS_SWITCH},
    {"trt_timing_cache_enable", SETTINGS_SWITCH, FIELD(uses_cache)},
    {"trt_timing_cache_path", SETTINGS_TEXT, FIELD(cache_folder)},
    {"trt_engine_cache_enable", SETTINGS_SWITCH, FIELD(uses_cache)},
    {"trt_engine_cache_path", SETTINGS_TEXT, FIELD(cache_folder)},
    {"trt_engine_cache_prefix", SETTINGS_TEXT},
    {"trt_max_workspace_size", SETTINGS_NUMBER},
    {"trt_cuda_graph_enable", SETTINGS_SWITCH},
    {"trt_dump_ep_context_model", SETTINGS_REFUSED,
     "ONNX Runtime lets no plugin ask for a context model; set the session option "
     "ep.context_enable, with ep.context_file_path and ep.context_embed_mode"},
    {"trt_ep_context_file_path", SETTINGS_TEXT},
    {"trt_ep_context_embed_mode", SETTINGS_SWITCH},

    {"nv_profile_min_shapes", SETTINGS_ENGINE, "min_shapes"},
    {"nv_profile_opt_shapes", SETTINGS_ENGINE, "opt_shapes"},
    {"nv_profile_max_shapes", SETTINGS_ENGINE, "max_shapes"},
    {"nv_multi_profile_enable", SETTINGS_SWITCH},
    {"nv_runtime_cache_path", SETTINGS_ENGINE, "cache_dir"},
    {"nv_max_workspace_size", SETTINGS_NUMBER},
    {"nv_cuda_graph_enable", SETTINGS_SWITCH},
    {"enable_cuda_graph", SETTINGS_SWITCH},

    {"device", SETTINGS_TEXT, FIELD(device)},
    {"architectures", SETTINGS_ENGINE},
    {"precision", SETTINGS_ENGINE},
    {"fp32_nodes", SETTINGS_ENGINE},
    {"accumulate", SETTINGS_ENGINE},
    {"min_shapes", SETTINGS_ENGINE},
    {"opt_shapes", SETTINGS_ENGINE},
    {"max_shapes", SETTINGS_ENGINE},
    {"threads", SETTINGS_ENGINE},
    {"cache_dir", SETTINGS_ENGINE},
    {"kernels", SETTINGS_ENGINE},
    {"stored_kernels", SETTINGS_ENGINE},
    {"vendor_libraries", SETTINGS_ENGINE},
    {"fusion", SETTINGS_ENGINE},
};

static const settings_row settings_session_rows[] = {
    {"ep.context_enable", SETTINGS_SWITCH, FIELD(writes_context)},
    {"ep.context_embed_mode", SETTINGS_SWITCH, FIELD(embeds_context)},
    {"ep.context_file_path", SETTINGS_TEXT, FIELD(context_path)},
    {"ep.context_node_name_prefix", SETTINGS_TEXT, FIELD(node_prefix)},
    {"ep.share_ep_contexts", SETTINGS_SWITCH, FIELD(shares_context)},
    {"ep.stop_share_ep_contexts", SETTINGS_SWITCH, FIELD(ends_sharing)},
};

// --- Values ---

static brazen_status *settings_parse_switch(const char *value, bool *is_on) {
    static const char *const spellings[] = {"0", "1", "False", "True", "false", "true"};
    for (size_t index = 0; index < ARRAY_COUNT(spellings); index++) {
        *is_on = index % 2;
        if (strcmp(value, spellings[index]) == 0) return NULL;
    }
    return status_create(BRAZEN_INVALID_ARGUMENT, "it cannot be '%s'; give 0, 1, False or True",
                         value);
}

static brazen_status *settings_parse_number(const char *value, uint64_t *number) {
    int64_t read;
    if (!text_is_integer(value, 0, INT64_MAX, &read))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "it cannot be '%s'; give a whole number in decimal", value);
    *number = (uint64_t)read;
    return NULL;
}

static brazen_status *settings_add(settings *settings, const char *key, const char *value) {
    model_property *option =
        ARENA_APPEND(settings->arena, settings->engine, settings->engine_count);
    STATUS_TRY_MEMORY(option);
    *option = (model_property){key, value};
    return NULL;
}

static brazen_status *settings_take_switch(settings *settings, const settings_row *row,
                                           const char *value) {
    bool is_on;
    STATUS_TRY(settings_parse_switch(value, &is_on));
    if (!is_on) return NULL;
    if (row->kind == SETTINGS_PRECISION) return settings_add(settings, "precision", row->target);
    if (row->kind == SETTINGS_REFUSED && !settings->writes_context)
        return status_create(BRAZEN_INVALID_ARGUMENT, "%s", row->target);
    if (row->field) *(bool *)((char *)settings + row->field) = true;
    return NULL;
}

// Applications pass "" for what they leave unset.
static brazen_status *settings_take(settings *settings, const settings_row *row,
                                    const char *value) {
    if (!value || !*value) return NULL;
    STATUS_TRY_MEMORY(value = arena_copy_string(settings->arena, value));
    void *field = row->field ? (char *)settings + row->field : NULL;
    switch (row->kind) {
    case SETTINGS_ENGINE:
        return settings_add(settings, row->target ? row->target : row->key, value);
    case SETTINGS_NUMBER: return settings_parse_number(value, field ? field : &(uint64_t){0});
    case SETTINGS_TEXT:
        if (field) *(const char **)field = value;
        return NULL;
    default: return settings_take_switch(settings, row, value);
    }
}

// --- Keys ---

static brazen_status *settings_check_key(arena *arena, const char *key) {
    text known = {.arena = arena};
    for (size_t index = 0; index < ARRAY_COUNT(settings_provider_rows); index++) {
        if (strcmp(key, settings_provider_rows[index].key) == 0) return NULL;
        text_print(&known, "%s%s", index ? ", " : "", settings_provider_rows[index].key);
    }
    STATUS_TRY_MEMORY(text_string(&known));
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "there is no provider option '%s'; choose among %s", key,
                         text_string(&known));
}

static brazen_status *settings_take_rows(settings *settings, const OrtKeyValuePairs *entries,
                                         const char *prefix, const settings_row *rows,
                                         size_t count) {
    for (const settings_row *row = rows; row < rows + count; row++) {
        const char *key = arena_print(settings->arena, "%s%s", prefix, row->key);
        STATUS_TRY_MEMORY(key);
        STATUS_TRY_AT(settings_take(settings, row, ort->GetKeyValue(entries, key)), "option %s",
                      row->key);
    }
    return NULL;
}

static brazen_status *settings_take_entries(settings *settings, const OrtKeyValuePairs *entries) {
    const char *const *keys, *const *values;
    size_t count;
    ort->GetKeyValuePairs(entries, &keys, &values, &count);
    for (size_t index = 0; index < count; index++) {
        const char *own = text_after(keys[index], settings_prefix);
        if (own) STATUS_TRY(settings_check_key(settings->arena, own));
    }
    STATUS_TRY(settings_take_rows(settings, entries, "", settings_session_rows,
                                  ARRAY_COUNT(settings_session_rows)));
    return settings_take_rows(settings, entries, settings_prefix, settings_provider_rows,
                              ARRAY_COUNT(settings_provider_rows));
}

brazen_status *settings_read(const OrtSessionOptions *session, settings *settings) {
    OrtKeyValuePairs *entries;
    ORT_TRY(GetSessionOptionsConfigEntries, session, &entries);
    brazen_status *status = settings_take_entries(settings, entries);
    ort->ReleaseKeyValuePairs(entries);
    return status;
}

// --- The engine's options ---

// An entry reads NAME:SHAPE, and the name may have colons too.
static const char *settings_filter_shapes(arena *arena, const char *shapes,
                                          const hash_table *elsewhere) {
    text kept = {.arena = arena};
    for (const char *entry = shapes; *entry; entry += *entry == ',') {
        const size_t length = strcspn(entry, ",");
        size_t name_length = length;
        while (name_length > 0 && entry[name_length] != ':') name_length--;
        if (!hash_table_find(elsewhere, entry, name_length))
            text_print(&kept, "%s%.*s", kept.length ? "," : "", (int)length, entry);
        entry += length;
    }
    return text_string(&kept);
}

brazen_status *settings_apply(const settings *settings, const hash_table *elsewhere,
                              brazen_options *options) {
    if (settings->uses_cache && settings->cache_folder)
        STATUS_TRY(brazen_options_set(options, "cache_dir", settings->cache_folder));
    for (size_t index = 0; index < settings->engine_count; index++) {
        const char *key = settings->engine[index].key, *value = settings->engine[index].value;
        if (strstr(key, "_shapes"))
            STATUS_TRY_MEMORY(value = settings_filter_shapes(settings->arena, value, elsewhere));
        STATUS_TRY(brazen_options_set(options, key, value));
    }
    return NULL;
}
