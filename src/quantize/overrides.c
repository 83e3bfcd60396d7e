#include "quantize/overrides.h"

#include <json-c/json.h>

#include "base/number.h"
#include "base/utf8.h"

#define REFUSE(...) status_create(BRAZEN_INVALID_ARGUMENT, __VA_ARGS__)

// Where a key may stand.
enum { IN_RULE = 1, IN_CONVERT = 2, ANYWHERE = IN_RULE | IN_CONVERT };

static const struct key {
    const char *name;
    json_type kind;
    int places;
    bool yields_to_scale;
} keys[] = {
    {"quant_type", json_type_string, ANYWHERE},
    {"scale", json_type_double, ANYWHERE},
    {"zero_point", json_type_double, ANYWHERE},
    {"symmetric", json_type_boolean, ANYWHERE, true},
    {"reduce_range", json_type_boolean, ANYWHERE, true},
    {"rmin", json_type_double, ANYWHERE, true},
    {"rmax", json_type_double, ANYWHERE, true},
    {"axis", json_type_int, IN_RULE},
    {"convert", json_type_object, IN_RULE},
    {"recv_nodes", json_type_array, IN_CONVERT},
};

brazen_status *quantize_at_override(brazen_status *status, const quantize_value *value) {
    return status_at(status, "the override of '%s'", value->name);
}

// --- One dictionary ---

// A member that is null counts as missing.
static json_object *member_of(json_object *entry, const char *key) {
    return json_object_object_get(entry, key);
}

static brazen_status *check_member(json_object *entry, const char *name, int place) {
    const struct key *key = keys;
    while (key < keys + ARRAY_COUNT(keys) && !(key->places & place && !strcmp(key->name, name)))
        key++;
    if (key == keys + ARRAY_COUNT(keys))
        return REFUSE("the key '%s' is unknown here; choose from quant_type, scale, zero_point, "
                      "symmetric, reduce_range, rmin, rmax, %s",
                      name, place == IN_RULE ? "axis and convert" : "and recv_nodes");
    json_object *member = member_of(entry, name);
    if (!member) return NULL;
    const json_type kind = json_object_get_type(member);
    if (kind != key->kind && (kind != json_type_int || key->kind != json_type_double))
        return REFUSE("'%s' has the type %s; give it the type %s", name, json_type_to_name(kind),
                      json_type_to_name(key->kind));
    if (kind == json_type_double && !isfinite((float)json_object_get_double(member)))
        return REFUSE("'%s' is not finite; give a number that float32 holds", name);
    if (key->yields_to_scale && member_of(entry, "scale") && member_of(entry, "zero_point"))
        return REFUSE("'%s' cannot go with 'scale' and 'zero_point'; leave out it, or those", name);
    return NULL;
}

static quantize_switch read_switch(json_object *member) {
    if (!member) return QUANTIZE_AUTO;
    return json_object_get_boolean(member) ? QUANTIZE_ON : QUANTIZE_OFF;
}

static brazen_status *read_rule(json_object *entry, int place, quantize_rule *rule) {
    if (!json_object_is_type(entry, json_type_object))
        return REFUSE("it is no dictionary; write it as in {\"symmetric\": true}");
    json_object_iter member;
    json_object_object_foreachC(entry, member) STATUS_TRY(check_member(entry, member.key, place));
    json_object *scale = member_of(entry, "scale"), *zero_point = member_of(entry, "zero_point");
    json_object *low = member_of(entry, "rmin"), *high = member_of(entry, "rmax");
    *rule = (quantize_rule){.symmetric = read_switch(member_of(entry, "symmetric")),
                            .reduced = read_switch(member_of(entry, "reduce_range")),
                            .has_low = low != NULL,
                            .has_high = high != NULL,
                            .low = (float)json_object_get_double(low),
                            .high = (float)json_object_get_double(high),
                            .scale = json_object_get_double(scale),
                            .zero_point = json_object_get_double(zero_point)};
    if (!scale != !zero_point)
        return REFUSE("it has a '%s' and no '%s'; give both 'scale' and 'zero_point', or neither",
                      scale ? "scale" : "zero_point", scale ? "zero_point" : "scale");
    if (scale && rule->scale <= 0) return REFUSE("'scale' is %g; give a positive one", rule->scale);
    if (low && high && rule->low > rule->high) return REFUSE("'rmin' is above 'rmax'; swap them");
    json_object *type = member_of(entry, "quant_type");
    return type ? status_at(quantize_read_type(json_object_get_string(type), &rule->type),
                            "'quant_type'")
                : NULL;
}

brazen_status *quantize_check_rule(const quantize_rule *rule, brazen_type scale_type) {
    const bool is_float = number_is_float(rule->type);
    const double low = is_float ? 0 : number_lowest(rule->type);
    const double high = is_float ? 0 : number_highest(rule->type), zero_point = rule->zero_point;
    if (zero_point < low || zero_point > high || zero_point != floor(zero_point))
        return REFUSE("'zero_point' is %g; for %s, give a whole number from %g to %g", zero_point,
                      number_name(rule->type), low, high);
    if (rule->scale != 0 && !isnormal(quantize_round_to(scale_type, rule->scale)))
        return REFUSE("'scale' is %g; give one that %s holds", rule->scale,
                      number_name(scale_type));
    if (is_float && (rule->symmetric == QUANTIZE_OFF || rule->reduced == QUANTIZE_ON))
        return REFUSE("float8 is symmetric, and has no reduced range; leave out 'symmetric' and "
                      "'reduce_range'");
    return NULL;
}

// --- One tensor ---

static bool is_read_by(const quantize_value *value, const char *label) {
    const model_graph *graph = value->scope->graph;
    for (const model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (size_t input = 0; input < node->input_count; input++)
            if (!strcmp(node->inputs[input], value->name) && !strcmp(model_node_label(node), label))
                return true;
    return false;
}

static brazen_status *read_conversion(json_object *entry, const quantize_value *value, arena *arena,
                                      quantize_override *override) {
    if (value->weight.type)
        return REFUSE("it is for activations, and this is a weight; leave it out");
    STATUS_TRY(read_rule(entry, IN_CONVERT, &override->converted));
    if (!override->converted.type) return REFUSE("it has no 'quant_type'; give it the second type");
    json_object *nodes = member_of(entry, "recv_nodes");
    if (!nodes) return NULL;
    override->receiver_count = json_object_array_length(nodes);
    STATUS_TRY_MEMORY(override->receivers =
                          ARENA_NEW(arena, const char *, override->receiver_count));
    for (size_t index = 0; index < override->receiver_count; index++) {
        const char *name = json_object_get_string(json_object_array_get_idx(nodes, index));
        if (!name || !is_read_by(value, name))
            return REFUSE("'recv_nodes' has '%s', and no node of that name reads the tensor; check "
                          "the name",
                          name ? name : "null");
        STATUS_TRY_MEMORY(override->receivers[index] = arena_copy_string(arena, name));
    }
    return NULL;
}

static brazen_status *read_axis(json_object *entry, const quantize_value *value, int *axis) {
    json_object *member = member_of(entry, "axis");
    if (!member) return NULL;
    const int given = json_object_get_int(member);
    if (given < -value->rank || given >= value->rank)
        return REFUSE("'axis' is %d, and the tensor has %d; give one of those", given, value->rank);
    *axis = given < 0 ? given + value->rank : given;
    return NULL;
}

// The key in which a later channel may not differ from the first, and does; or null.
static const char *find_discord(const quantize_override *override, const quantize_rule *rule,
                                int axis) {
    const quantize_rule *first = &override->rules[0];
    if (rule->type && rule->type != first->type) return "quant_type";
    if (axis != override->axis) return "axis";
    if (axis == QUANTIZE_NO_AXIS) return NULL;
    if (rule->symmetric && rule->symmetric != first->symmetric) return "symmetric";
    if (rule->reduced && rule->reduced != first->reduced) return "reduce_range";
    return !rule->scale != !first->scale ? "scale" : NULL;
}

static brazen_status *read_channel(json_object *entry, size_t channel, const quantize_value *value,
                                   arena *arena, quantize_override *override) {
    quantize_rule *rule = &override->rules[channel];
    int axis = override->axis;
    STATUS_TRY(read_rule(entry, IN_RULE, rule));
    if (!value->weight.type && (override->count > 1 || member_of(entry, "axis")))
        return REFUSE("only a weight has channels or an 'axis'; give one dictionary without it");
    STATUS_TRY(read_axis(entry, value, &axis));
    json_object *conversion = member_of(entry, "convert");
    if (conversion) STATUS_TRY_AT(read_conversion(conversion, value, arena, override), "'convert'");
    if (channel == 0) override->axis = axis;
    const char *discord = find_discord(override, rule, axis);
    if (discord)
        return REFUSE("its '%s' differs from the first channel's; make them agree", discord);
    const quantize_rule first = override->rules[0];
    *rule =
        quantize_rule_over(*rule, axis == QUANTIZE_NO_AXIS ? (quantize_rule){first.type} : first);
    return NULL;
}

static brazen_status *read_override(json_object *list, const quantize_value *value, arena *arena,
                                    quantize_override *override) {
    if (!json_object_is_type(list, json_type_array))
        return REFUSE("it is no list; write it as in [{\"symmetric\": true}]");
    if (!quantize_is_real(value))
        return REFUSE("no node reads the tensor as float32 or float16; leave it out");
    const size_t count = json_object_array_length(list);
    if (count == 0) return NULL;
    *override =
        (quantize_override){ARENA_NEW(arena, quantize_rule, count), count, QUANTIZE_NO_AXIS};
    STATUS_TRY_MEMORY(override->rules);
    for (size_t index = 0; index < count; index++) {
        brazen_status *status =
            read_channel(json_object_array_get_idx(list, index), index, value, arena, override);
        STATUS_TRY(count > 1 ? status_at(status, "channel %zu", index) : status);
    }
    return NULL;
}

static brazen_status *read_all(json_object *root, const quantize_survey *survey,
                               quantize_override *overrides) {
    if (!json_object_is_type(root, json_type_object))
        return REFUSE(
            "the overrides are no JSON object; write them as in {\"x\": [{\"rmax\": 6}]}");
    json_object_iter member;
    json_object_object_foreachC(root, member) {
        const char *name = member.key;
        const quantize_value *value = quantize_look_up(survey->scopes[0], name);
        if (!value)
            return REFUSE("the tensor '%s' has an override, and is not present in the model; check "
                          "the name",
                          name);
        STATUS_TRY(quantize_at_override(
            read_override(member.val, value, &survey->model->arena, &overrides[value->index]),
            value));
    }
    return NULL;
}

brazen_status *quantize_read_overrides(const char *json, const quantize_survey *survey,
                                       quantize_override *overrides) {
    if (!json) return NULL;
    json_object *root = json_tokener_parse(utf8_skip_mark(span_of(json)).bytes);
    brazen_status *status = read_all(root, survey, overrides);
    json_object_put(root);
    return status;
}
