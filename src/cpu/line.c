// Scans and sorts. Both take whole lines of the last axis, widened to 64 bits.
#include <math.h>
#include <string.h>

#include "base/wide.h"
#include "cpu/plan.h"

enum { ELEMENTS_PER_TASK = 1 << 14, SCAN_CHUNK = 512 };
enum { SORT_CHUNK = 64, INSERTION_RUN = 8, LEAST_NEWCOMERS = 64 };

typedef struct lines {
    const kernel *kernel;
    brazen_type wide_type;
    int64_t count, length, per_task;
    void (*run)(const struct lines *lines, cpu_worker *worker, const char *source, char *target);
} lines;

// --- Scans ---

#define SCAN_WITH(member, expression)                                                              \
    for (int64_t index = first; index < count; index++) {                                          \
        const __typeof__(values->member) a = values[index - 1].member, b = values[index].member;   \
        values[index].member = (expression);                                                       \
    }

static void scan_chunk(wide *values, int64_t first, int64_t count, brazen_type type,
                       graph_function function) {
    const bool least = function == GRAPH_MINIMUM;
    if (function == GRAPH_ADD || function == GRAPH_MULTIPLY) {
        if (type == BRAZEN_FLOAT64)
            SCAN_WITH(real, function == GRAPH_ADD ? a + b : a * b)
        else
            SCAN_WITH(natural, function == GRAPH_ADD ? a + b : a * b)
    } else if (type == BRAZEN_FLOAT64) {
        SCAN_WITH(real, isnan(a) || (least ? a < b : a > b) ? a : b)
    } else if (type == BRAZEN_INT64) {
        SCAN_WITH(integer, least ? MIN(a, b) : MAX(a, b))
    } else {
        SCAN_WITH(natural, least ? MIN(a, b) : MAX(a, b))
    }
}

static void scan_line(const lines *lines, cpu_worker *worker, const char *source, char *target) {
    (void)worker;
    const brazen_type from = lines->kernel->sources[0]->type, to = lines->kernel->result->type;
    wide values[1 + SCAN_CHUNK]; // after the last of the chunk before
    for (int64_t done = 0; done < lines->length; done += SCAN_CHUNK) {
        const int64_t count = MIN(SCAN_CHUNK, lines->length - done);
        number_convert(lines->wide_type, values + 1, from, source + done * number_bytes(from),
                       (size_t)count);
        scan_chunk(values + 1, done == 0, count, lines->wide_type, lines->kernel->anchor->function);
        number_convert(to, target + done * number_bytes(to), lines->wide_type, values + 1,
                       (size_t)count);
        values[0] = values[count];
    }
}

// --- Sorts ---

static void insertion_sort(int64_t *order, int64_t first, int64_t end, const wide *keys) {
    for (int64_t next = first; next < end; next++) {
        const int64_t index = order[next];
        int64_t place = next;
        for (; place > first && keys[order[place - 1]].natural > keys[index].natural; place--)
            order[place] = order[place - 1];
        order[place] = index;
    }
}

static void merge(int64_t *merged, const int64_t *order, int64_t middle, int64_t end,
                  const wide *keys) {
    int64_t left = 0, right = middle;
    while (left < middle && right < end) {
        const bool takes_right = keys[order[right]].natural < keys[order[left]].natural;
        *merged++ = order[takes_right ? right : left];
        right += takes_right;
        left += !takes_right;
    }
    while (left < middle) *merged++ = order[left++];
    while (right < end) *merged++ = order[right++];
}

typedef struct ranking {
    int64_t *order, *spare, count;
} ranking;

static void merge_sort(ranking *ranking, const wide *keys) {
    const int64_t count = ranking->count;
    for (int64_t first = 0; first < count; first += INSERTION_RUN)
        insertion_sort(ranking->order, first, MIN(first + INSERTION_RUN, count), keys);
    for (int64_t run = INSERTION_RUN; run < count; run *= 2) {
        for (int64_t first = 0; first < count; first += 2 * run)
            merge(ranking->spare + first, ranking->order + first, MIN(run, count - first),
                  MIN(2 * run, count - first), keys);
        *ranking = (struct ranking){ranking->spare, ranking->order, count};
    }
}

// Whether none of a chunk of floats ranks before the one at `bar`, which most chunks do not.
static bool is_outranked(const lines *lines, const cpu_level *level, const char *source,
                         int64_t first, int64_t bar) {
    const bool descending = lines->kernel->anchor->descending;
    if (lines->kernel->sources[0]->type != BRAZEN_FLOAT32 || first + SORT_CHUNK > lines->length)
        return false;
    float best, last;
    memcpy(&last, source + bar * sizeof last, sizeof last);
    level->tuned_folds[descending ? GRAPH_MAXIMUM : GRAPH_MINIMUM](
        &best, source + first * sizeof best, 1, SORT_CHUNK);
    return descending ? best <= last : best >= last;
}

// If few places are wanted, the ranking is cut back to them whenever it has doubled, and only a key
// that beats the last of them enters it from then on.
static void sort_line(const lines *lines, cpu_worker *worker, const char *source, char *target) {
    const int64_t length = lines->length, wanted = MAX(lines->kernel->anchor->wanted, 1);
    const int64_t most = wanted < length / 8 ? 2 * wanted + LEAST_NEWCOMERS : INT64_MAX;
    const brazen_type type = lines->kernel->sources[0]->type;
    wide *keys = (wide *)worker->scratch;
    ranking ranking = {(int64_t *)(keys + length), (int64_t *)(keys + 2 * length)};
    const uint64_t flip = lines->kernel->anchor->descending ? UINT64_MAX : 0;
    int64_t bar = -1;
    for (int64_t first = 0; first < length; first += SORT_CHUNK) {
        if (bar >= 0 && is_outranked(lines, worker->level, source, first, bar)) continue;
        const int64_t end = MIN(first + SORT_CHUNK, length);
        number_convert(lines->wide_type, keys + first, type, source + first * number_bytes(type),
                       (size_t)(end - first));
        for (int64_t index = first; index < end; index++) {
            keys[index].natural = wide_sort_key(keys[index], lines->wide_type) ^ flip;
            if (bar >= 0 && keys[index].natural >= keys[bar].natural) continue;
            ranking.order[ranking.count++] = index;
            if (ranking.count < most) continue;
            merge_sort(&ranking, keys);
            ranking.count = wanted;
            bar = ranking.order[wanted - 1];
        }
    }
    merge_sort(&ranking, keys);
    number_convert(lines->kernel->result->type, target, BRAZEN_INT64, ranking.order,
                   (size_t)wanted);
}

// --- Both ---

static void run_lines(const void *self, cpu_worker *worker, int64_t task) {
    const lines *lines = self;
    const buffer *source = lines->kernel->sources[0], *result = lines->kernel->result;
    const int64_t first = task * lines->per_task;
    for (int64_t line = first; line < MIN(first + lines->per_task, lines->count); line++) {
        const size_t start = (size_t)(line * lines->length);
        lines->run(lines, worker,
                   (char *)worker->addresses[source->index] + start * number_bytes(source->type),
                   (char *)worker->addresses[result->index] + start * number_bytes(result->type));
    }
}

static lines *create_lines(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    lines *lines = ARENA_NEW(planner->arena, struct lines, 1);
    if (!lines) return NULL;
    const graph_shape *shape = &kernel->anchor->shape;
    const number_class class = number_format_of(kernel->sources[0]->type)->class;
    lines->kernel = kernel;
    lines->wide_type = class == NUMBER_FLOAT    ? BRAZEN_FLOAT64
                       : class == NUMBER_SIGNED ? BRAZEN_INT64
                                                : BRAZEN_UINT64;
    lines->length = shape->rank ? shape->extents[shape->rank - 1] : 1;
    lines->count = graph_shape_count(shape) / lines->length;
    lines->per_task = divide_up(ELEMENTS_PER_TASK, lines->length);
    result->work = (cpu_round){run_lines, lines, divide_up(lines->count, lines->per_task)};
    return lines;
}

brazen_status *cpu_prepare_scan(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    lines *lines = create_lines(planner, kernel, result);
    STATUS_TRY_MEMORY(lines);
    lines->run = scan_line;
    result->tactic = "scan";
    return cpu_planner_will_read(planner, kernel->sources[0]);
}

brazen_status *cpu_prepare_sort(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    lines *lines = create_lines(planner, kernel, result);
    STATUS_TRY_MEMORY(lines);
    lines->run = sort_line;
    result->tactic = "merge sort";
    size_t bytes = 0;
    cpu_reserve(&bytes, lines->length, sizeof(wide) + 2 * sizeof(int64_t));
    planner->needs.scratch_bytes = MAX(planner->needs.scratch_bytes, bytes);
    return cpu_planner_will_read(planner, kernel->sources[0]);
}
