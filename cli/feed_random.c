// Random inputs. Zeros would flatter a GPU, which then draws less power and clocks higher.
#include <string.h>

#include "base/text.h"
#include "engine/profiles.h"
#include "engine/shapes.h"
#include "session.h"

// In (0, 1), from the high bits of Knuth's linear congruential generator.
static float next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return ((float)(*state >> 41) + 0.5f) / (float)(1 << 23);
}

// Floats lie between 0 and 1, as pixels do, and bytes take any value. Wider integers are likely to
// be indices or masks, for which only 0 and 1 are sure to be valid.
static float value_limit(brazen_type type) {
    if (number_is_float(type)) return 1;
    return number_format_of(type)->bits <= 8 ? 256 : 2;
}

static void fill(brazen_type type, unsigned char *data, size_t count, uint64_t *state) {
    const float limit = value_limit(type);
    float batch[1024];
    for (size_t first = 0; first < count; first += ARRAY_COUNT(batch)) {
        const size_t length = MIN(ARRAY_COUNT(batch), count - first);
        for (size_t index = 0; index < length; index++) batch[index] = next_random(state) * limit;
        if (count == 1 && !number_is_float(type)) batch[0] = 1; // perhaps a length or a divisor
        number_convert(type, data + first * number_bytes(type), BRAZEN_FLOAT32, batch, length);
    }
}

static brazen_status *feed_random(cli_session *session, cli_feed *feed, const graph_shape *shape,
                                  uint64_t *state) {
    const brazen_type type = feed->port->type;
    if (type == BRAZEN_STRING || number_format_of(type)->class == NUMBER_INVALID)
        return status_create(BRAZEN_UNSUPPORTED,
                             "input '%s' holds no numbers, so it cannot be random; give it a file "
                             "with --input",
                             feed->port->name);
    size_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (__builtin_mul_overflow(count, shape->extents[axis], &count)) count = SIZE_MAX;
    arena *arena = session->call->arena;
    const int64_t *extents = arena_copy(arena, shape->extents, GRAPH_MAX_RANK, sizeof *extents);
    void *data = arena_allocate(arena, count, number_bytes(type));
    if (!extents || !data)
        return status_create(BRAZEN_OUT_OF_MEMORY,
                             "input '%s' does not fit in memory as %s; give it a smaller shape",
                             feed->port->name, graph_shape_text(shape).characters);
    fill(type, data, count, state);
    return cli_session_feed(session, feed,
                            (brazen_tensor){data, BRAZEN_HOST, type, shape->rank, extents});
}

// The declared shape, with each free extent as 1.
static brazen_status *smallest_shape(const brazen_port *port, brazen_logger logger,
                                     graph_shape *shape) {
    if (port->rank < 0 || port->rank > GRAPH_MAX_RANK)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the model does not say what shape input '%s' has; give it one with "
                             "--shapes",
                             port->name);
    bool guessed = false;
    shape->rank = port->rank;
    for (int axis = 0; axis < port->rank; axis++) {
        guessed |= port->shape[axis] < 0;
        shape->extents[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
    }
    if (guessed)
        status_log(logger, BRAZEN_WARNING,
                   "input '%s' has free extents, so it runs as %s; choose a shape with --shapes",
                   port->name, graph_shape_text(shape).characters);
    return NULL;
}

static brazen_status *read_shapes(const cli_session *session, shapes_list *shapes) {
    const cli_call *call = session->call;
    for (size_t index = 0; index < call->argument_count; index++)
        if (strcmp(call->arguments[index].option->name, "--shapes") == 0)
            STATUS_TRY(shapes_parse(call->arguments[index].value, call->arena, shapes));
    for (size_t index = 0; index < shapes->count; index++) {
        bool used = false;
        for (size_t feed = 0; feed < session->feed_count; feed++)
            used |= text_matches(shapes->items[index].pattern, session->feeds[feed].port->name);
        if (!used) return cli_unknown_input(session, shapes->items[index].pattern);
    }
    return NULL;
}

brazen_status *cli_feed_random(cli_session *session) {
    shapes_list shapes = {0};
    STATUS_TRY_AT(read_shapes(session, &shapes), "--shapes");
    uint64_t state = 1;
    for (cli_feed *feed = session->feeds; feed < session->feeds + session->feed_count; feed++) {
        if (feed->count > 0 || feed->port->flags & BRAZEN_PORT_HAS_DEFAULT) continue;
        const graph_shape *given = shapes_find(&shapes, feed->port->name);
        if (!given && !cli_feed_is_missing(feed)) continue;
        const brazen_range *range =
            brazen_engine_range(session->engine, session->profile, (size_t)(feed - session->feeds));
        graph_shape shape = given ? *given : (graph_shape){0};
        if (!given && range && range->rank >= 0)
            shape = profiles_shape(range, PROFILES_OPT);
        else if (!given)
            STATUS_TRY(smallest_shape(feed->port, session->call->logger, &shape));
        STATUS_TRY(feed_random(session, feed, &shape, &state));
    }
    return NULL;
}
