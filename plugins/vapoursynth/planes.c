// The route of `core.trt.Model`: the planes of all clips are the channels, and nothing is clamped.
#include <limits.h>
#include <string.h>

#include "filter.h"

typedef struct planes_state {
    brazen_tensor input, output; // without data
    int64_t input_shape[4], output_shape[4];
} planes_state;

static brazen_status *create_worker(const filter *filter, void **worker) {
    brazen_context *context;
    STATUS_TRY(brazen_context_create(filter->engine, NULL, &context));
    *worker = context;
    return NULL;
}

static void destroy_worker(void *worker) { brazen_context_destroy(worker); }

// Without a `result`, the output stays with the context.
static brazen_status *run(const filter *filter, void *worker, void *source, void *result) {
    const planes_state *state = filter->state;
    brazen_tensor input = state->input, output = state->output;
    input.data = source;
    output.data = result;
    STATUS_TRY(
        brazen_context_bind_input(worker, brazen_engine_input(filter->engine, 0)->name, &input, 1));
    STATUS_TRY(brazen_context_bind_output(worker, brazen_engine_output(filter->engine, 0)->name,
                                          result ? &output : NULL));
    return brazen_context_run(worker);
}

static brazen_status *count_channels(const filter *filter, int64_t *channels) {
    const VSVideoFormat *first = &filter->source.format;
    for (int index = 0; index < filter->clip_count; index++) {
        const VSVideoFormat *format = &filter->api->getVideoInfo(filter->clips[index])->format;
        if (format->subSamplingW || format->subSamplingH ||
            filter_sample_type(format) != filter_sample_type(first))
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "clip %d is %s, so its planes cannot be channels beside those of "
                                 "%s; convert all clips to RGBS or GRAYS",
                                 index, filter_format_name(filter, format).characters,
                                 filter_format_name(filter, first).characters);
        *channels += format->numPlanes;
    }
    return NULL;
}

static brazen_status *describe_input(filter *filter, planes_state *state) {
    const brazen_port *second = brazen_engine_input(filter->engine, 1);
    if (!brazen_engine_input(filter->engine, 0) ||
        (second && !(second->flags & BRAZEN_PORT_HAS_DEFAULT)) ||
        !brazen_engine_output(filter->engine, 0) || brazen_engine_output(filter->engine, 1))
        return status_create(
            BRAZEN_UNSUPPORTED,
            "%s must have one input and one output; join its channels and export it again",
            filter->path);
    int64_t *shape = state->input_shape;
    shape[0] = 1;
    STATUS_TRY(count_channels(filter, &shape[1]));
    shape[2] = filter->tile[AXIS_Y];
    shape[3] = filter->tile[AXIS_X];
    state->input =
        (brazen_tensor){NULL, BRAZEN_HOST, filter_sample_type(&filter->source.format), 4, shape};
    filter->source_bytes = number_packed_size(state->input.type, shape[1] * shape[2] * shape[3]);
    return NULL;
}

static bool is_whole_scale(int64_t result, int tile, int frame) {
    return result >= tile && result % tile == 0 && result / tile <= INT_MAX / frame;
}

static brazen_status *describe_output(filter *filter, const brazen_tensor *output,
                                      planes_state *state) {
    const int64_t *shape = output->shape;
    if (output->rank != 4 || shape[0] != 1 || shape[1] < 1 || shape[1] > INT_MAX ||
        !is_whole_scale(shape[2], filter->tile[AXIS_Y], filter->source.height) ||
        !is_whole_scale(shape[3], filter->tile[AXIS_X], filter->source.width))
        return status_create(BRAZEN_UNSUPPORTED,
                             "the output of %s is not 1xCxHxW at a whole multiple of %dx%d; choose "
                             "a size that the model scales evenly",
                             filter->path, filter->tile[AXIS_Y], filter->tile[AXIS_X]);
    if (shape[1] != 1 && shape[1] != 3 && !filter->plane_property)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the model's %" PRId64 " channels are neither grey nor RGB; ask for "
                             "them with flexible_output_prop",
                             shape[1]);
    const int family = shape[1] == 3 && !filter->plane_property ? cfRGB : cfGray;
    VSVideoFormat *format = &filter->result_format;
    if (!filter->api->queryVideoFormat(format, family,
                                       number_is_float(output->type) ? stFloat : stInteger,
                                       number_format_of(output->type)->bits, 0, 0, filter->core) ||
        filter_sample_type(format) != output->type)
        return status_create(BRAZEN_UNSUPPORTED,
                             "no clip holds %s; export the model with a float32 output",
                             number_name(output->type));
    memcpy(state->output_shape, shape, sizeof state->output_shape);
    state->output = (brazen_tensor){NULL, BRAZEN_HOST, output->type, 4, state->output_shape};
    filter->result_planes = (int)shape[1];
    filter->result_tile[AXIS_Y] = (int)shape[2];
    filter->result_tile[AXIS_X] = (int)shape[3];
    filter->result_bytes = number_packed_size(output->type, shape[1] * shape[2] * shape[3]);
    return NULL;
}

static brazen_status *open_planes(filter *filter, model *model, brazen_options *options) {
    STATUS_TRY(engine_create(model, filter->path, options, &filter->engine));
    planes_state *state = filter->state = ARENA_NEW(&filter->arena, planes_state, 1);
    STATUS_TRY_MEMORY(state);
    STATUS_TRY(describe_input(filter, state));
    void *worker;
    STATUS_TRY(filter_rehearse(filter, &worker));
    const brazen_tensor *output;
    STATUS_TRY(brazen_context_output(worker, brazen_engine_output(filter->engine, 0)->name,
                                     engine_backend(filter->engine)->memory, &output, NULL));
    return describe_output(filter, output ? output : &(brazen_tensor){0}, state);
}

static void close_planes(filter *filter) { brazen_engine_destroy(filter->engine); }

const filter_route filter_planes = {open_planes, close_planes, create_worker, destroy_worker, run};
