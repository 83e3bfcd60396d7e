// The instructions that a warp executes together, and asynchronous copies. The layouts of the
// fragments are those of NVIDIA's PTX manual.
#include <string.h>

#include "standin.h"

// --- Shuffles and votes ---

typedef struct exchange {
    unsigned long long given, taken;
    unsigned source;
} exchange;

static void warps_complete_shuffle(void *const records[STANDIN_WARP]) {
    for (int lane = 0; lane < STANDIN_WARP; lane++) {
        exchange *own = records[lane];
        if (!own) continue;
        const exchange *source = records[own->source];
        own->taken = source ? source->given : ~0ULL;
    }
}

static unsigned long long warps_shuffle(unsigned mask, unsigned long long value, unsigned source) {
    exchange record = {.given = value, .source = source % STANDIN_WARP};
    standin_meet(mask, &record, warps_complete_shuffle);
    return record.taken;
}

static void warps_complete_ballot(void *const records[STANDIN_WARP]) {
    unsigned votes = 0;
    for (int lane = 0; lane < STANDIN_WARP; lane++)
        if (records[lane]) votes |= *(unsigned *)records[lane] << lane;
    for (int lane = 0; lane < STANDIN_WARP; lane++)
        if (records[lane]) *(unsigned *)records[lane] = votes;
}

static unsigned warps_ballot(unsigned mask, bool vote) {
    unsigned record = vote;
    standin_meet(mask, &record, warps_complete_ballot);
    return record;
}

// --- Tensor cores ---

static void warps_require_all_lanes(void *const records[STANDIN_WARP]) {
    for (int lane = 0; lane < STANDIN_WARP; lane++)
        if (!records[lane]) standin_fail("lane %d misses a tensor-core instruction", lane);
}

typedef struct matrix_load {
    unsigned *fragment;
    const uint16_t *row;
    int count;
    bool transposed;
} matrix_load;

static void warps_complete_load(void *const records[STANDIN_WARP]) {
    warps_require_all_lanes(records);
    const matrix_load *first = records[0];
    for (int matrix = 0; matrix < first->count; matrix++) {
        const uint16_t *rows[8];
        for (int row = 0; row < 8; row++) {
            rows[row] = ((matrix_load *)records[8 * matrix + row])->row;
            standin_check_shared(rows[row], 16);
        }
        for (int lane = 0; lane < STANDIN_WARP; lane++) {
            const int row = lane / 4, column = lane % 4 * 2;
            ((matrix_load *)records[lane])->fragment[matrix] =
                first->transposed ? rows[column][row] | (unsigned)rows[column + 1][row] << 16
                                  : rows[row][column] | (unsigned)rows[row][column + 1] << 16;
        }
    }
}

static void warps_load_matrices(unsigned *fragment, int count, const void *row, bool transposed) {
    matrix_load record = {fragment, row, count, transposed};
    standin_meet(~0U, &record, warps_complete_load);
}

typedef struct multiplication {
    float *sums;
    const unsigned *a;
    unsigned b[2];
    bool bfloat;
} multiplication;

static float warps_values[2][1 << 16]; // of every float16, and of every bfloat16

static void warps_complete_multiply(void *const records[STANDIN_WARP]) {
    warps_require_all_lanes(records);
    const float *values = warps_values[((multiplication *)records[0])->bfloat];
    float a[16][16], b[16][8], sums[16][8] = {0};
    for (int lane = 0; lane < STANDIN_WARP; lane++) {
        const multiplication *own = records[lane];
        const int group = lane / 4, pair = lane % 4 * 2;
        for (int index = 0; index < 4; index++) {
            float *target = &a[group + index % 2 * 8][pair + index / 2 * 8];
            target[0] = values[own->a[index] & 0xffff];
            target[1] = values[own->a[index] >> 16];
        }
        for (int index = 0; index < 2; index++) {
            b[pair + index * 8][group] = values[own->b[index] & 0xffff];
            b[pair + index * 8 + 1][group] = values[own->b[index] >> 16];
        }
    }
    for (int k = 0; k < 16; k++)
        for (int row = 0; row < 16; row++)
            for (int column = 0; column < 8; column++)
                sums[row][column] += a[row][k] * b[k][column];
    for (int lane = 0; lane < STANDIN_WARP; lane++)
        for (int index = 0; index < 4; index++)
            ((multiplication *)records[lane])->sums[index] +=
                sums[lane / 4 + index / 2 * 8][lane % 4 * 2 + index % 2];
}

static void warps_multiply(float *sums, const unsigned *a, unsigned b0, unsigned b1, bool bfloat) {
    multiplication record = {sums, a, {b0, b1}, bfloat};
    standin_meet(~0U, &record, warps_complete_multiply);
}

// --- Asynchronous copies. The target holds NaNs from the start of one until its wait. ---

enum { WARPS_MAX_COPIES = 256, WARPS_COPY_BYTES = 16 };

typedef struct copy_queue {
    unsigned count, committed_groups;
    struct pending_copy {
        void *target;
        const void *source;
        unsigned bytes, group;
    } copies[WARPS_MAX_COPIES];
} copy_queue;

static copy_queue warps_queues[STANDIN_MAX_THREADS];
static bool warps_have_copied; // in this kernel

static void warps_copy(void *target, const void *source, unsigned bytes) {
    static const _Alignas(WARPS_COPY_BYTES) char zeros[WARPS_COPY_BYTES];
    copy_queue *queue = &warps_queues[standin_the_machine.thread.x];
    standin_check_shared(target, bytes);
    if ((uintptr_t)source % bytes) standin_fail("a copy's source is not aligned");
    if (queue->count == WARPS_MAX_COPIES) standin_fail("copies are never waited for");
    memset(target, STANDIN_POISON, bytes);
    queue->copies[queue->count++] =
        (struct pending_copy){target, source ? source : zeros, bytes, queue->committed_groups};
    warps_have_copied = true;
}

static void warps_commit(void) { warps_queues[standin_the_machine.thread.x].committed_groups++; }

static void warps_wait(unsigned pending) {
    copy_queue *queue = &warps_queues[standin_the_machine.thread.x];
    unsigned kept = 0;
    for (unsigned index = 0; index < queue->count; index++) {
        const struct pending_copy copy = queue->copies[index];
        if (queue->committed_groups - copy.group > pending)
            memcpy(copy.target, copy.source, copy.bytes);
        else
            queue->copies[kept++] = copy;
    }
    queue->count = kept;
}

void standin_finish_copies(void) {
    if (!warps_have_copied) return;
    warps_commit();
    warps_wait(0);
}

void standin_add_instructions(standin_machine *machine) {
    if (warps_values[0][1] == 0)
        for (unsigned bits = 0; bits < 1 << 16; bits++) {
            const unsigned widened = bits << 16;
            warps_values[0][bits] = standin_float_from_half((unsigned short)bits);
            memcpy(&warps_values[1][bits], &widened, sizeof widened);
        }
    // A kernel that failed leaves copies behind.
    for (int thread = 0; warps_have_copied && thread < STANDIN_MAX_THREADS; thread++)
        warps_queues[thread].count = 0;
    warps_have_copied = false;
    machine->shuffle = warps_shuffle;
    machine->ballot = warps_ballot;
    machine->load_matrices = warps_load_matrices;
    machine->multiply = warps_multiply;
    machine->copy = warps_copy;
    machine->commit = warps_commit;
    machine->wait = warps_wait;
}
