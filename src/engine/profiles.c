#include "engine/profiles.h"

#include <string.h>

#include "base/text.h"
#include "engine/shapes.h"

static const char *const profiles_keys[] = {"min_shapes", "opt_shapes", "max_shapes"};

// The shapes that one bound gives, by profile.
typedef struct profiles_groups {
    shapes_list *items;
    size_t count;
} profiles_groups;

const brazen_range *profiles_range(const profiles *profiles, size_t profile, size_t input) {
    if (profile >= profiles->count || input >= profiles->input_count) return NULL;
    return &profiles->ranges[profile * profiles->input_count + input];
}

graph_shape profiles_shape(const brazen_range *range, profiles_bound bound) {
    const int64_t *const bounds[] = {range->min, range->opt, range->max};
    graph_shape shape = {range->rank};
    for (int axis = 0; axis < range->rank; axis++) shape.extents[axis] = bounds[bound][axis];
    return shape;
}

// --- Reading the options ---

static bool profiles_names(const shapes_list *group, const char *pattern) {
    for (size_t index = 0; index < group->count; index++)
        if (strcmp(group->items[index].pattern, pattern) == 0) return true;
    return false;
}

static brazen_status *profiles_check_pattern(const ports *inputs, const char *pattern) {
    for (size_t index = 0; index < inputs->count; index++)
        if (text_matches(pattern, inputs->items[index].name)) return NULL;
    return ports_find(inputs, pattern, &(size_t){0});
}

static brazen_status *profiles_group(const char *spec, const ports *inputs, arena *arena,
                                     profiles_groups *groups) {
    shapes_list all = {0}, *group = NULL;
    STATUS_TRY(shapes_parse(spec ? spec : "", arena, &all));
    for (size_t index = 0; index < all.count; index++) {
        STATUS_TRY(profiles_check_pattern(inputs, all.items[index].pattern));
        if (!group || profiles_names(group, all.items[index].pattern)) {
            STATUS_TRY_MEMORY(group = ARENA_APPEND(arena, groups->items, groups->count));
            group->items = &all.items[index];
        }
        group->count++;
    }
    return NULL;
}

// Old exporters list every weight as an input, and a wildcard does not mean those.
static const graph_shape *profiles_given(const profiles_groups *groups, size_t profile,
                                         const brazen_port *port) {
    if (groups->count == 0) return NULL;
    const shapes_list *group = &groups->items[profile];
    if (port->flags & BRAZEN_PORT_HAS_DEFAULT && !profiles_names(group, port->name)) return NULL;
    return shapes_find(group, port->name);
}

static bool profiles_ascend(const graph_shape *lower, const graph_shape *upper) {
    for (int axis = 0; axis < lower->rank; axis++)
        if (lower->extents[axis] > upper->extents[axis]) return false;
    return lower->rank == upper->rank;
}

static bool profiles_has_zero(const graph_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->extents[axis] == 0) return true;
    return false;
}

static brazen_status *profiles_set_range(const ports *inputs, size_t index,
                                         const graph_shape *const *given, arena *arena,
                                         brazen_range *range) {
    const graph_shape *min = given[PROFILES_MIN], *opt = given[PROFILES_OPT];
    const graph_shape *max = given[PROFILES_MAX];
    if (min && !opt && !max && profiles_has_zero(min))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "min %s alone would allow only empty tensors; give opt or max too",
                             graph_shape_text(min).characters);
    if (!opt) opt = max ? max : min;
    range->rank = opt ? opt->rank : -1;
    if (!opt) return NULL;
    if (!min) min = opt;
    if (!max) max = opt;
    if (!profiles_ascend(min, opt) || !profiles_ascend(opt, max))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "min %s, opt %s and max %s are no range; give them one rank, and "
                             "extents in that order",
                             graph_shape_text(min).characters, graph_shape_text(opt).characters,
                             graph_shape_text(max).characters);
    STATUS_TRY(ports_check_shape(inputs, index, opt));
    STATUS_TRY(ports_check_shape(inputs, index, max));
    range->min = arena_copy(arena, min->extents, (size_t)range->rank, sizeof(int64_t));
    range->opt = arena_copy(arena, opt->extents, (size_t)range->rank, sizeof(int64_t));
    range->max = arena_copy(arena, max->extents, (size_t)range->rank, sizeof(int64_t));
    STATUS_TRY_MEMORY(range->min && range->opt && range->max);
    return NULL;
}

brazen_status *profiles_create(const char *const *specs, const ports *inputs, arena *arena,
                               profiles *profiles) {
    profiles_groups groups[PROFILES_BOUNDS] = {0};
    size_t count = 0;
    for (int bound = 0; bound < PROFILES_BOUNDS; bound++) {
        STATUS_TRY_AT(profiles_group(specs[bound], inputs, arena, &groups[bound]), "%s",
                      profiles_keys[bound]);
        if (count && groups[bound].count && groups[bound].count != count)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "%s gives %zu profiles, and the bound before it %zu; name the "
                                 "inputs as often in each",
                                 profiles_keys[bound], groups[bound].count, count);
        count = MAX(count, groups[bound].count);
    }
    brazen_range *ranges = ARENA_NEW(arena, brazen_range, count * inputs->count);
    STATUS_TRY_MEMORY(ranges);
    *profiles = (struct profiles){ranges, count, inputs->count};
    for (size_t place = 0; place < count * inputs->count; place++) {
        const size_t profile = place / inputs->count, input = place % inputs->count;
        const graph_shape *given[PROFILES_BOUNDS];
        for (int bound = 0; bound < PROFILES_BOUNDS; bound++)
            given[bound] = profiles_given(&groups[bound], profile, &inputs->items[input]);
        STATUS_TRY_AT(profiles_set_range(inputs, input, given, arena, &ranges[place]),
                      "the profile of input '%s'", inputs->items[input].name);
    }
    return NULL;
}

// --- Checking a run ---

static bool profiles_allow(const brazen_range *range, const graph_shape *shape) {
    for (int axis = 0; axis < MIN(range->rank, shape->rank); axis++)
        if (shape->extents[axis] < range->min[axis] || shape->extents[axis] > range->max[axis])
            return false;
    return range->rank < 0 || range->rank == shape->rank;
}

// The first shape that a profile does not allow, and its input; or null.
static const graph_shape *profiles_find_outlier(const profiles *profiles, size_t profile,
                                                const ports_binding *bindings, size_t *input) {
    for (*input = 0; *input < profiles->input_count; ++*input) {
        const ports_binding *binding = &bindings[*input];
        for (size_t item = 0; binding->is_bound && item < binding->count; item++)
            if (!profiles_allow(profiles_range(profiles, profile, *input),
                                &binding->tensors[item].shape))
                return &binding->tensors[item].shape;
    }
    return NULL;
}

static brazen_status *profiles_refuse(const profiles *profiles, const ports *inputs,
                                      const ports_binding *bindings) {
    arena scratch = {.allocator = inputs->by_name.arena->allocator};
    text cause = {.arena = &scratch};
    for (size_t profile = 0; profile < profiles->count; profile++) {
        size_t input;
        const graph_shape *shape = profiles_find_outlier(profiles, profile, bindings, &input);
        const brazen_range *range = profiles_range(profiles, profile, input);
        const graph_shape min = profiles_shape(range, PROFILES_MIN);
        const graph_shape max = profiles_shape(range, PROFILES_MAX);
        text_print(&cause, "%sinput '%s' is %s, but ", profile ? ", and " : "",
                   inputs->items[input].name, graph_shape_text(shape).characters);
        if (profiles->count > 1)
            text_print(&cause, "profile %zu", profile);
        else
            text_append(&cause, "the engine");
        text_print(&cause, " takes %s", graph_shape_text(&min).characters);
        if (!graph_shape_equal(&min, &max))
            text_print(&cause, " to %s", graph_shape_text(&max).characters);
    }
    brazen_status *status =
        text_string(&cause)
            ? status_create(BRAZEN_INVALID_ARGUMENT,
                            "%s; give it such a shape, or build the engine with a wider range",
                            text_string(&cause))
            : status_no_memory();
    arena_release(&scratch);
    return status;
}

brazen_status *profiles_check(const profiles *profiles, const ports *inputs,
                              const ports_binding *bindings) {
    for (size_t profile = 0; profile < profiles->count; profile++)
        if (!profiles_find_outlier(profiles, profile, bindings, &(size_t){0})) return NULL;
    return profiles->count ? profiles_refuse(profiles, inputs, bindings) : NULL;
}
