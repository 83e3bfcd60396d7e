// Runs an engine on made-up inputs.
#include "base/number.h"
#include "fuzz.h"

enum { MOST_ELEMENTS = 1 << 16, MOST_INPUTS = 32, FREE_EXTENT = 2 };

// The model's description spells the elements, so that they mutate with it. A digit is itself, and
// '+' and '-' are the extremes.
static int64_t number_spelled(char letter) {
    return letter == '+' ? INT64_MAX : letter == '-' ? INT64_MIN : letter - '0';
}

static void *make_elements(brazen_type type, size_t count, const char *spelling, arena *arena) {
    const size_t period = strlen(spelling), size = number_bytes(type);
    char *elements = arena_allocate(arena, count, size);
    for (size_t index = 0; index < count; index++) {
        const char *letters = spelling + index % period;
        if (type == BRAZEN_STRING)
            memcpy(elements + index * size, &letters, size);
        else if (index < period)
            number_convert(type, elements + index * size, BRAZEN_INT64,
                           &(int64_t){number_spelled(*letters)}, 1);
        else
            memcpy(elements + index * size, elements + index % period * size, size);
    }
    return elements;
}

static bool make_tensor(const brazen_port *port, const brazen_range *range, const char *spelling,
                        arena *arena, brazen_tensor *tensor) {
    const bool has_range = range && range->rank >= 0;
    const int rank = has_range ? range->rank : MAX(port->rank, 0);
    int64_t *shape = ARENA_NEW(arena, int64_t, (size_t)rank);
    size_t count = 1;
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = has_range ? range->opt[axis] : port->shape[axis];
        if (shape[axis] < 0) shape[axis] = FREE_EXTENT;
        if (__builtin_mul_overflow(count, shape[axis], &count)) return false;
    }
    if (count > MOST_ELEMENTS) return false;
    const brazen_type type = number_bytes(port->type) ? port->type : BRAZEN_FLOAT32;
    *tensor = (brazen_tensor){make_elements(type, count, spelling, arena), BRAZEN_HOST, type, rank,
                              shape};
    return true;
}

brazen_sample fuzz_make_inputs(const brazen_engine *engine, arena *arena) {
    const char *description = brazen_engine_property(engine, "description");
    const char **names = ARENA_NEW(arena, const char *, MOST_INPUTS);
    brazen_tensor *tensors = ARENA_NEW(arena, brazen_tensor, MOST_INPUTS);
    size_t count = 0;
    for (const brazen_port *port; (port = brazen_engine_input(engine, count)); count++) {
        if (port->flags & BRAZEN_PORT_HAS_DEFAULT) break;
        if (count == MOST_INPUTS ||
            !make_tensor(port, brazen_engine_range(engine, 0, count),
                         *description ? description : "10210", arena, &tensors[count]))
            return (brazen_sample){0};
        names[count] = port->name;
    }
    return (brazen_sample){names, tensors, count};
}

static bool bind_inputs(const brazen_engine *engine, brazen_context *context, arena *arena) {
    const brazen_sample inputs = fuzz_make_inputs(engine, arena);
    for (size_t index = 0; index < inputs.count; index++) {
        const brazen_tensor pair[] = {inputs.tensors[index], inputs.tensors[index]};
        const size_t count =
            brazen_engine_input(engine, index)->flags & BRAZEN_PORT_SEQUENCE ? 2 : 1;
        if (!fuzz_succeeds(brazen_context_bind_input(context, inputs.names[index], pair, count)))
            return false;
    }
    return true;
}

static void touch_tensor(const brazen_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    fuzz_touch(tensor->data, number_packed_size(tensor->type, count));
    for (int64_t index = 0; tensor->type == BRAZEN_STRING && index < count; index++) {
        const char *string = ((const char *const *)tensor->data)[index];
        fuzz_touch(string, strlen(string) + 1);
    }
}

static void read_outputs(const brazen_engine *engine, brazen_context *context) {
    const brazen_port *port;
    for (size_t index = 0; (port = brazen_engine_output(engine, index)); index++) {
        const brazen_tensor *tensors;
        size_t count;
        fuzz_succeeds(brazen_context_output(context, port->name, BRAZEN_HOST, &tensors, &count));
        for (size_t item = 0; item < count; item++) touch_tensor(&tensors[item]);
    }
}

void fuzz_run(brazen_engine *engine, arena *arena) {
    brazen_context *context;
    if (!fuzz_succeeds(brazen_context_create(engine, NULL, &context))) return;
    if (bind_inputs(engine, context, arena) && fuzz_succeeds(brazen_context_run(context)))
        read_outputs(engine, context);
    brazen_context_destroy(context);
}
