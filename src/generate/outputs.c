// A generator's logits and the model's other outputs, on the host.
#include <string.h>

#include "base/number.h"
#include "generate/generator.h"

// --- Logits ---

static size_t logit_count(const brazen_generator *generator) {
    return (size_t)(generator->batch * generator->model->config.vocabulary.size);
}

static brazen_status *make_logits(brazen_generator *generator) {
    if (generator->logits.data) return NULL;
    const int64_t shape[] = {generator->batch, 1, generator->model->config.vocabulary.size};
    memcpy(generator->logits_shape, shape, sizeof shape);
    generator->logits = (brazen_tensor){ARENA_NEW(&generator->arena, float, logit_count(generator)),
                                        BRAZEN_HOST, BRAZEN_FLOAT32, 3, generator->logits_shape};
    return generator->logits.data ? NULL : status_no_memory();
}

brazen_status *brazen_generator_logits(brazen_generator *generator, const brazen_tensor **logits) {
    *logits = NULL;
    STATUS_TRY(make_logits(generator));
    if (!generator->has_given_logits) {
        STATUS_TRY(generator_evaluate(generator));
        STATUS_TRY(generator_recover(generator, brazen_context_wait(generator->stepper.context)));
        arena_release(&generator->results);
        STATUS_TRY(
            generator_check(generator, stepper_read_logits(&generator->stepper, &generator->results,
                                                           generator->logits.data)));
    }
    *logits = &generator->logits;
    return NULL;
}

static bool has_count(const brazen_tensor *tensor, int64_t count) {
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] <= 0 || count % tensor->shape[axis] != 0) return false;
        count /= tensor->shape[axis];
    }
    return count == 1;
}

brazen_status *brazen_generator_set_logits(brazen_generator *generator,
                                           const brazen_tensor *logits) {
    const size_t count = logit_count(generator);
    if (generator_longest(generator) == 0) return generator_evaluate(generator);
    if (!logits->data || logits->memory != BRAZEN_HOST || logits->type != BRAZEN_FLOAT32 ||
        !has_count(logits, (int64_t)count))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "these logits do not fit; give float32 %" PRId64 "x1x%" PRId64
                             " on the host",
                             generator->batch, generator->model->config.vocabulary.size);
    STATUS_TRY(make_logits(generator));
    memmove(generator->logits.data, logits->data, count * sizeof(float));
    generator->has_given_logits = true;
    return NULL;
}

// --- Other outputs ---

// Zeroed. Axes after the second are those of `like`.
static brazen_status *make_result(brazen_generator *generator, const brazen_tensor *like,
                                  int64_t second_extent, brazen_tensor *result) {
    int64_t *shape =
        arena_copy(&generator->results, like->shape, (size_t)like->rank, sizeof *shape);
    STATUS_TRY_MEMORY(shape);
    shape[0] = generator->batch;
    shape[1] = second_extent;
    size_t count = 1;
    for (int32_t axis = 1; axis < like->rank; axis++) count *= (size_t)shape[axis];
    *result = (brazen_tensor){arena_allocate(&generator->results, (size_t)generator->batch,
                                             count * number_bytes(like->type)),
                              BRAZEN_HOST, like->type, like->rank, shape};
    return result->data ? NULL : status_no_memory();
}

static brazen_status *read_cache(brazen_generator *generator, size_t index, brazen_tensor *result) {
    const generate_cache_part *part = &generator->model->decoder.parts[index];
    const int64_t longest = generator_longest(generator);
    const brazen_tensor like = {.type = part->type,
                                .rank = 4,
                                .shape = (int64_t[]){1, part->heads, longest, part->head_size}};
    STATUS_TRY(make_result(generator, &like, part->heads, result));
    return generate_cache_read(&generator->stepper.cache, index, longest, result->data);
}

// A pruned head gives one position, however many it is fed.
static int64_t first_position(const brazen_port *port, const generate_sequence *sequence) {
    return port->rank > 1 && port->shape[1] == 1 ? sequence->length - 1 : sequence->fresh;
}

// Steps compute only the last position, so these are run again.
static brazen_status *read_sequence(brazen_generator *generator, const brazen_port *port,
                                    int64_t index, int64_t positions, brazen_tensor *result) {
    const generate_sequence *sequence = &generator->sequences[index];
    const int64_t first = first_position(port, sequence);
    for (int64_t start = first; start < sequence->length; start += generator->chunk) {
        const int64_t count = MIN(sequence->length - start, generator->chunk);
        const brazen_tensor *piece;
        STATUS_TRY(generator_run_positions(generator, index, start, count));
        STATUS_TRY(brazen_context_output(generator->stepper.context, port->name, BRAZEN_HOST,
                                         &piece, NULL));
        if (!piece || piece->rank != 3 || piece->shape[0] != 1 || piece->shape[1] != count ||
            !number_is_float(piece->type) || number_bytes(piece->type) < 2 ||
            (result->data && result->shape[2] != piece->shape[2]))
            return status_create(BRAZEN_UNSUPPORTED,
                                 "output '%s' has no vector for each position; get it by running "
                                 "the model as a plain one",
                                 port->name);
        if (!result->data) STATUS_TRY(make_result(generator, piece, positions, result));
        const size_t pitch = (size_t)piece->shape[2] * number_bytes(piece->type);
        memcpy((char *)result->data + (size_t)(index * positions + start - first) * pitch,
               piece->data, (size_t)count * pitch);
    }
    return NULL;
}

static brazen_status *read_output(brazen_generator *generator, const brazen_port *port,
                                  brazen_tensor *result) {
    const generate_decoder *decoder = &generator->model->decoder;
    for (size_t index = 0; index < decoder->part_count; index++)
        if (strcmp(port->name, decoder->parts[index].present) == 0)
            return read_cache(generator, index, result);
    int64_t positions = 0;
    for (int64_t index = 0; index < generator->batch; index++) {
        const generate_sequence *sequence = &generator->sequences[index];
        positions = MAX(positions, sequence->length - first_position(port, sequence));
    }
    for (int64_t index = 0; index < generator->batch; index++)
        STATUS_TRY(read_sequence(generator, port, index, positions, result));
    return NULL;
}

brazen_status *brazen_generator_output(brazen_generator *generator, const char *name,
                                       const brazen_tensor **tensor) {
    *tensor = NULL;
    const brazen_port *port;
    for (size_t index = 0; (port = brazen_engine_output(generator->model->engine, index)); index++)
        if (name && strcmp(port->name, name) == 0) break;
    if (!port)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the model has no output '%s'; 'brazen inspect' lists those it has",
                             name ? name : "");
    STATUS_TRY(generator_evaluate(generator));
    arena_release(&generator->results);
    brazen_tensor *result = ARENA_NEW(&generator->results, brazen_tensor, 1);
    STATUS_TRY_MEMORY(result);
    STATUS_TRY(generator_check(generator, read_output(generator, port, result)));
    *tensor = result;
    return NULL;
}
