// A routine is a program made ready for the interpreter: steps with their loops and registers.
// Each step works on all the lanes of a tile, so the cost of interpreting it is shared among them.
#pragma once

#include "cpu/draft.h"
#include "cpu/nest.h"
#include "cpu/plan.h"

typedef struct cpu_frame cpu_frame;
typedef struct cpu_step cpu_step;
typedef struct cpu_value cpu_value;

typedef void cpu_action(cpu_frame *frame, const cpu_step *step, cpu_value *result);

struct cpu_step {
    cpu_action *action;
    const program_instruction *instruction;
    int *operands; // earlier steps, or PROGRAM_NONE; for a sum, those of its terms
    int operand_count;
    int size;            // of a lane of its result
    size_t offset;       // of its register in the frame
    bool may_stripe;     // only formulas read it, and those take its blocks wherever they lie
    cpu_formula formula; // of its value, or of the one that it writes
    cpu_loop *loop;
    cpu_fold *fold;
    cpu_converter first, second; // what they convert is up to the action
    const void *block;           // of a literal
};

// A run of steps. Without reductions, a routine is one pass. With them, passes over a tile of rows
// alternate with passes over the points of those rows.
typedef struct cpu_pass {
    int first, end;
} cpu_pass;

typedef struct cpu_routine {
    cpu_step *steps;
    cpu_pass *passes;
    int step_count, pass_count;
    bool is_large; // beyond the second cache
    bool rows_outermost;
} cpu_routine;

typedef struct cpu_routine_options {
    brazen_type port_type; // of the product that it reads, or the operand that it supplies
    bool whole_rows;       // a tile has all the points of its rows, so values outlast a pass
    bool rows_outermost;   // in a tile's lanes
} cpu_routine_options;

brazen_status *cpu_routine_create(cpu_planner *planner, const program *program,
                                  cpu_routine_options options, cpu_routine *routine);

// A routine at work.
struct cpu_frame {
    cpu_worker *worker;
    const cpu_level *level;
    const cpu_routine *routine;
    cpu_value *values; // by step
    const cpu_tile *tile;
    void *port;
    // Whether tiles follow each other through memory that is not in cache. Each then forecasts the
    // next, and fetches that between its loops.
    bool streams;
    // For reductions: the rows of the tile, and which of their tiles it is.
    const cpu_tile *rows;
    bool is_first, is_last;
};

// For a kernel that is a walk over its whole space.
cpu_frame cpu_frame_open_walk(cpu_worker *worker, const cpu_routine *routine);
void cpu_frame_run(cpu_frame *frame, cpu_pass pass, const cpu_tile *tile);

// Tiles a nest, and runs a routine without reductions on all of it.
void cpu_routine_sweep(const cpu_routine *routine, cpu_worker *worker, cpu_nest *nest, void *port);

// --- reduce.c ---

// The totals of a pass's reductions, over only some of the points of so many rows, can be saved.
size_t cpu_totals_bytes(const cpu_routine *routine, cpu_pass pass, int rows);
void cpu_totals_save(const cpu_frame *frame, cpu_pass pass, char *saved);
// Stands in for the pass, given all of those in their order.
void cpu_totals_join(cpu_frame *frame, cpu_pass pass, const char *saved, size_t stride,
                     int64_t count);
