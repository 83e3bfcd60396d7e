// LoRA adapters, as PEFT saves them.
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "llm/checkpoint.h"
#include "json/document.h"

#define MERGE_WITH_PEFT "; merge the adapter with PEFT first"

// Each changes what the factors mean.
static const char *const refused_settings[] = {
    "use_dora",      "use_qalora",        "fan_in_fan_out",
    "alpha_pattern", "layer_replication", "alora_invocation_tokens",
};

typedef struct adapter {
    llm_checkpoint factors;
    double alpha;
    bool is_rank_stabilized;
} adapter;

static bool is_set(json_object *value) {
    if (json_object_is_type(value, json_type_object)) return json_object_object_length(value) > 0;
    return json_object_is_type(value, json_type_array) || json_object_get_boolean(value);
}

static brazen_status *read_settings(adapter *adapter, const char *folder) {
    json_document json = json_open(adapter->factors.owner, folder, "adapter_config.json");
    const char *kind = json_string(&json, json.root, "peft_type", "LORA");
    if (strcmp(kind, "LORA") != 0)
        json_fail(&json, BRAZEN_UNSUPPORTED, "it is %s, not LoRA" MERGE_WITH_PEFT, kind);
    for (size_t index = 0; index < ARRAY_COUNT(refused_settings); index++)
        if (is_set(json_object_object_get(json.root, refused_settings[index])))
            json_fail(&json, BRAZEN_UNSUPPORTED, "'%s' is not supported" MERGE_WITH_PEFT,
                      refused_settings[index]);
    adapter->alpha = json_number(&json, json.root, "lora_alpha", JSON_REQUIRED);
    adapter->is_rank_stabilized = json_flag(&json, json.root, "use_rslora");
    return json_close(&json);
}

static const float *scaled_copy(arena *arena, const llm_tensor *tensor, double scale) {
    const size_t count = (size_t)(tensor->rows * tensor->columns);
    float *values = ARENA_NEW(arena, float, count);
    if (!values) return NULL;
    number_convert(BRAZEN_FLOAT32, values, tensor->type, tensor->data, count);
    for (size_t index = 0; index < count; index++) values[index] *= (float)scale;
    return values;
}

// Attaches a factor and its partner to the weight that their name starts with.
static brazen_status *attach(llm_checkpoint *base, const adapter *adapter, const char *name) {
    arena *arena = &base->owner->arena;
    const char *end = strstr(name, ".lora_");
    const int length = end ? (int)(end - name) : 0;
    const char *weight_name = arena_print(arena, "%.*s.weight", length, name);
    const char *down_name = arena_print(arena, "%.*s.lora_A.weight", length, name);
    const char *up_name = arena_print(arena, "%.*s.lora_B.weight", length, name);
    STATUS_TRY_MEMORY(weight_name && down_name && up_name);
    llm_tensor *weight = llm_checkpoint_find(base, weight_name);
    const llm_tensor *down = llm_checkpoint_find(&adapter->factors, down_name);
    const llm_tensor *up = llm_checkpoint_find(&adapter->factors, up_name);
    if (!weight || !down || !up || (strcmp(name, down_name) != 0 && strcmp(name, up_name) != 0))
        return status_create(BRAZEN_UNSUPPORTED,
                             "'%s' is no LoRA factor of a weight in the checkpoint" MERGE_WITH_PEFT,
                             name);
    if (!down->data || !up->data || down->columns != weight->columns || up->rows != weight->rows ||
        up->columns != down->rows)
        return status_create(BRAZEN_INVALID_MODEL,
                             "'%s' does not fit '%s'; use the checkpoint that it was trained on",
                             name, weight_name);
    if (weight->up) return NULL;
    const double rank = (double)down->rows;
    weight->rank = down->rows;
    weight->down = scaled_copy(arena, down, 1);
    weight->up =
        scaled_copy(arena, up, adapter->alpha / (adapter->is_rank_stabilized ? sqrt(rank) : rank));
    STATUS_TRY_MEMORY(weight->down && weight->up);
    return NULL;
}

brazen_status *llm_checkpoint_adapt(llm_checkpoint *checkpoint, const char *folder) {
    adapter adapter = {{checkpoint->owner, {.arena = &checkpoint->owner->arena}}};
    STATUS_TRY(read_settings(&adapter, folder));
    STATUS_TRY(llm_checkpoint_add_file(&adapter.factors, folder, "adapter_model.safetensors"));
    for (size_t index = 0; index < adapter.factors.count; index++)
        STATUS_TRY_AT(attach(checkpoint, &adapter, adapter.factors.tensors[index]->name), "%s",
                      folder);
    return NULL;
}
