// Chains of convolutions. A task walks down a strip of the last one's result, a few rows at a step,
// and each link first has the one before it make the rows that it lacks. So the pictures between
// them never exist: a window of each stays in the second cache, padded as its reader needs it.
// Only the edges of a task are computed twice, and every sum is what it would be without the chain.
#include <string.h>

#include "cpu/conv.h"
#include "cpu/finish.h"

enum {
    MOST_LINKS = 4,
    STEP_ROWS = 4, // or twice that, if the windows then take no more than twice WINDOW_BYTES
    MOST_REACH = 8,
    LEAST_STRIP = 32,
    WINDOW_BYTES = 256 << 10,
    WEIGHT_BYTES = 128 << 10,
    LEAST_PICTURE_BYTES = 256 << 10,
    // How many times the rows that a task repeats it must have of its own: to give each thread a
    // task, and to give it further ones.
    LEAST_HALOS = 6,
    AMPLE_HALOS = 32,
};

typedef struct chain {
    int count;
    cpu_conv links[MOST_LINKS];
    cpu_window windows[MOST_LINKS]; // that each reads, but for the first
    size_t window_offsets[MOST_LINKS];
    int64_t strip, strips, bands, step_rows;
} chain;

typedef struct span {
    int64_t first, end;
} span;

static const cpu_conv_axis *last_axis(const chain *chain, int axis) {
    return &chain->links[chain->count - 1].axes[axis];
}

// With the padding.
static span input_of(const cpu_conv_axis *axis, span outputs) {
    const int64_t first = outputs.first * axis->stride - axis->pad;
    return (span){first, first + cpu_conv_reach(axis, outputs.end - outputs.first, axis->taps)};
}

static span inside(const cpu_conv_axis *axis, span inputs) {
    const int64_t first = MIN(MAX(inputs.first, 0), inputs.end);
    return (span){first, MAX(MIN(inputs.end, axis->input), first)};
}

// --- Running ---

typedef struct walk {
    const chain *chain;
    cpu_worker *worker;
    int64_t batch;
    span columns[MOST_LINKS]; // that each link makes
    cpu_window windows[MOST_LINKS];
    int64_t bottoms[MOST_LINKS]; // the end of the rows that each window holds
} walk;

static void forecast_next_tile(cpu_conv_task task, span columns) {
    task.starts[CONV_WIDTH] += task.extents[CONV_WIDTH];
    if (task.starts[CONV_WIDTH] == columns.end) {
        task.starts[CONV_WIDTH] = columns.first;
        task.starts[CONV_HEIGHT] += task.extents[CONV_HEIGHT];
    }
    cpu_patch_forecast(&task);
}

// The last link is often too quick to hide its own stores, so the first fetches about the part of
// the result that its tile leads to.
static void forecast_result(const chain *chain, const cpu_conv_task *first) {
    const cpu_conv *last = &chain->links[chain->count - 1];
    cpu_conv_task task = {last, first->worker, first->batch, .extents = {1}};
    task.end_panel = divide_up(last->epilogue.channels, CPU_BLOCK);
    for (int axis = CONV_HEIGHT; axis <= CONV_WIDTH; axis++) {
        const int64_t from = first->conv->axes[axis].output, to = last->axes[axis].output;
        task.starts[axis] = first->starts[axis] * to / from;
        task.extents[axis] =
            (first->starts[axis] + first->extents[axis]) * to / from - task.starts[axis];
    }
    cpu_epilogue_forecast(&task);
}

static void run_link(walk *walk, int link, span rows) {
    const cpu_conv *conv = &walk->chain->links[link];
    const span columns = walk->columns[link];
    const int64_t height = cpu_even_part(rows.end - rows.first, conv->axes[CONV_HEIGHT].tile);
    const int64_t width = cpu_even_part(columns.end - columns.first, conv->axes[CONV_WIDTH].tile);
    walk->worker->window = link + 1 < walk->chain->count ? &walk->windows[link + 1] : NULL;
    for (int64_t group = 0; group < conv->groups; group++) {
        for (int64_t y = rows.first; y < rows.end; y += height) {
            for (int64_t x = columns.first; x < columns.end; x += width) {
                cpu_conv_task task = {
                    conv,
                    walk->worker,
                    walk->batch,
                    group,
                    .end_panel = divide_up(conv->outputs, CPU_BLOCK),
                    .starts = {0, y, x},
                    .extents = {1, MIN(height, rows.end - y), MIN(width, columns.end - x)},
                    .window = link > 0 ? &walk->windows[link] : NULL};
                cpu_forecast_clear(&walk->worker->forecast);
                if (link == 0) forecast_next_tile(task, columns);
                if (link == 0 && group == 0) forecast_result(walk->chain, &task);
                conv->method->run(&task);
            }
        }
    }
}

// Moves a window down to these rows, keeps those that it has, and clears those outside the picture.
// Returns the others.
static span slide(walk *walk, int link, span rows) {
    cpu_window *window = &walk->windows[link];
    const int64_t kept = MAX(walk->bottoms[link], rows.first) - rows.first;
    const span fresh =
        inside(&walk->chain->links[link].axes[CONV_HEIGHT], (span){rows.first + kept, rows.end});
    const int64_t row = window->columns * CPU_BLOCK;
    const size_t row_bytes = (size_t)row * sizeof(float);
    for (int64_t plane = 0; plane < window->planes; plane++) {
        float *data = window->data + plane * window->rows * row;
        if (kept) memmove(data, data + (rows.first - window->top) * row, (size_t)kept * row_bytes);
        memset(data + kept * row, 0, (size_t)(fresh.first - rows.first - kept) * row_bytes);
        memset(data + (fresh.end - rows.first) * row, 0,
               (size_t)(rows.end - fresh.end) * row_bytes);
    }
    window->top = rows.first;
    walk->bottoms[link] = rows.end;
    return fresh;
}

static void make_rows(walk *walk, int link, span rows) {
    if (rows.first == rows.end) return;
    if (link > 0)
        make_rows(walk, link - 1,
                  slide(walk, link, input_of(&walk->chain->links[link].axes[CONV_HEIGHT], rows)));
    run_link(walk, link, rows);
}

// No link writes the columns that lie outside the picture.
static void open_window(walk *walk, int link) {
    const cpu_conv_axis *across = &walk->chain->links[link].axes[CONV_WIDTH];
    const span wanted = input_of(across, walk->columns[link]), made = inside(across, wanted);
    cpu_window *window = &walk->windows[link];
    *window = walk->chain->windows[link];
    window->data = (float *)(walk->worker->scratch + walk->chain->window_offsets[link]);
    window->left = wanted.first;
    walk->bottoms[link] = INT64_MIN;
    walk->columns[link - 1] = made;
    const size_t pixel_bytes = CPU_BLOCK * sizeof(float);
    for (int64_t row = 0; row < window->planes * window->rows; row++) {
        float *data = window->data + row * window->columns * CPU_BLOCK;
        memset(data, 0, (size_t)(made.first - wanted.first) * pixel_bytes);
        memset(data + (made.end - wanted.first) * CPU_BLOCK, 0,
               (size_t)(wanted.end - made.end) * pixel_bytes);
    }
}

static void run_chain(const void *self, cpu_worker *worker, int64_t task) {
    const chain *chain = self;
    const int last = chain->count - 1;
    const int64_t left = task % chain->strips * chain->strip;
    const thread_share band = thread_pool_share(last_axis(chain, CONV_HEIGHT)->output, chain->bands,
                                                task / chain->strips % chain->bands);
    walk walk = {chain, worker, task / chain->strips / chain->bands};
    walk.columns[last] =
        (span){left, MIN(left + chain->strip, last_axis(chain, CONV_WIDTH)->output)};
    for (int link = last; link > 0; link--) open_window(&walk, link);
    for (int64_t y = band.first; y < band.end; y += chain->step_rows)
        make_rows(&walk, last, (span){y, MIN(y + chain->step_rows, band.end)});
}

// --- Planning ---

// Each of its outputs must see some of the picture, and not much of it.
static bool can_link(const cpu_conv *conv) {
    const graph_value *anchor = conv->kernel->anchor;
    for (int index = CONV_HEIGHT; index <= CONV_WIDTH; index++) {
        const cpu_conv_axis *axis = &conv->axes[index];
        const int64_t reach = cpu_conv_reach(axis, 1, axis->taps);
        if (axis->stride > 2 || reach > MOST_REACH || axis->pad >= reach ||
            (axis->output - 1) * axis->stride - axis->pad >= axis->input)
            return false;
    }
    return anchor->shape.rank == 4 && anchor->type == BRAZEN_FLOAT32 &&
           conv->kernel->operand_type == BRAZEN_FLOAT32 && cpu_has_fixed_weights(anchor) &&
           conv->method != &cpu_conv_winograd && (conv->groups == 1 || conv->is_depthwise);
}

// Returns false if these kernels make no chain.
static bool describe_links(const kernel *last, chain *chain) {
    for (const kernel *link = last; link; link = link->producer) chain->count++;
    if (chain->count > MOST_LINKS) return false;
    int64_t weights = 0;
    for (int link = chain->count - 1; last; last = last->producer, link--) {
        cpu_conv_describe(last, &chain->links[link]);
        if (!can_link(&chain->links[link]) || (link > 0 && !chain->links[link].copies_planes))
            return false;
        weights += graph_count(last->anchor->inputs[1]);
    }
    return weights * (int64_t)sizeof(float) <= WEIGHT_BYTES;
}

// Returns their bytes.
static int64_t size_windows(chain *chain) {
    int64_t rows = chain->step_rows, columns = chain->strip, bytes = 0;
    for (int link = chain->count - 1; link > 0; link--) {
        const cpu_conv *conv = &chain->links[link];
        const cpu_conv_axis *down = &conv->axes[CONV_HEIGHT], *across = &conv->axes[CONV_WIDTH];
        rows = cpu_conv_reach(down, rows, down->taps);
        columns = cpu_conv_reach(across, columns, across->taps);
        chain->windows[link] = (cpu_window){conv->groups * conv->patch_layers, rows, columns};
        bytes += chain->windows[link].planes * rows * columns * CPU_BLOCK * (int64_t)sizeof(float);
    }
    return bytes;
}

// The rows of the last link's result that two neighbouring tasks both work towards.
static int64_t halo_of(const chain *chain) {
    int64_t halo = 0;
    for (int link = 1; link < chain->count; link++) {
        const cpu_conv_axis *down = &chain->links[link].axes[CONV_HEIGHT];
        halo = divide_up(halo + cpu_conv_reach(down, 1, down->taps) - 1, down->stride);
    }
    return halo;
}

// Returns false if the windows do not fit, or the tasks would be too few. Only a pair is cut into
// strips: in a longer chain, their edges cost more than the further links save.
static bool divide_work(chain *chain, int thread_count) {
    const int64_t height = last_axis(chain, CONV_HEIGHT)->output,
                  width = last_axis(chain, CONV_WIDTH)->output;
    chain->step_rows = STEP_ROWS;
    for (chain->strip = width; size_windows(chain) > WINDOW_BYTES;) {
        if (chain->count > 2 || chain->strip <= LEAST_STRIP) return false;
        chain->strip = cpu_even_part(width, chain->strip * 7 / 8);
    }
    chain->strips = divide_up(width, chain->strip);
    const int64_t tasks = chain->links[0].kernel->anchor->shape.extents[0] * chain->strips;
    const int64_t halo = halo_of(chain);
    const int64_t needed =
        MIN(divide_up(thread_count, tasks), height / MAX(LEAST_HALOS * halo, STEP_ROWS));
    const int64_t most = MAX(needed, height / MAX(AMPLE_HALOS * halo, STEP_ROWS));
    chain->bands = cpu_parts_for_threads(thread_count, tasks, MAX(most, 1));
    return tasks * chain->bands >= thread_count;
}

bool cpu_conv_chains(const kernel *producer, const kernel *next, int thread_count) {
    const buffer *between = next->sources[0];
    if (cpu_only_store(&producer->body) != between || buffer_bytes(between) < LEAST_PICTURE_BYTES)
        return false;
    kernel last = *next;
    last.producer = producer;
    chain chain = {0};
    if (!describe_links(&last, &chain) || !divide_work(&chain, thread_count)) return false;
    // A pointwise link gains little itself, and must leave room for one after it that gains more.
    const cpu_conv *conv = &chain.links[chain.count - 1];
    if (conv->axes[CONV_HEIGHT].taps * conv->axes[CONV_WIDTH].taps > 1) return true;
    const int64_t bytes =
        size_windows(&chain) + STEP_ROWS * chain.strip * conv->outputs * (int64_t)sizeof(float);
    return chain.count < MOST_LINKS && bytes * (STEP_ROWS + 2) / STEP_ROWS <= WINDOW_BYTES;
}

// Taller steps have fewer rows to slide.
static void heighten_steps(chain *chain) {
    chain->step_rows = 2 * (int64_t)STEP_ROWS;
    if (size_windows(chain) <= 2 * (int64_t)WINDOW_BYTES) return;
    chain->step_rows = STEP_ROWS;
    size_windows(chain);
}

brazen_status *cpu_prepare_chain(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    chain *chain = ARENA_NEW(planner->arena, struct chain, 1);
    STATUS_TRY_MEMORY(chain);
    describe_links(kernel, chain);
    divide_work(chain, planner->thread_count);
    heighten_steps(chain);
    size_t bytes = 0;
    for (int link = 0; link < chain->count; link++) {
        cpu_conv *conv = &chain->links[link];
        conv->window = link > 0 ? &chain->windows[link] : NULL;
        STATUS_TRY(cpu_conv_prepare(planner, conv, &result->prelude));
        bytes = MAX(bytes, conv->scratch_bytes);
    }
    for (int link = 1; link < chain->count; link++) {
        const cpu_window *window = &chain->windows[link];
        chain->window_offsets[link] = cpu_reserve(
            &bytes, window->planes * window->rows * window->columns, CPU_BLOCK * sizeof(float));
    }
    planner->needs.scratch_bytes = MAX(planner->needs.scratch_bytes, bytes);
    result->tactic = "chain";
    result->work = (cpu_round){run_chain, chain,
                               kernel->anchor->shape.extents[0] * chain->bands * chain->strips};
    return NULL;
}
