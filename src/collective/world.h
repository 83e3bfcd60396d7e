// The world is the processes that `mpirun` has started together, which are its ranks. A process
// joins it once, and leaves it as it exits. All ranks make these calls in the same order.
//
// Only a patient wait outlasts BRAZEN_RANK_TIMEOUT. After one that fails the world is lost: every
// later call fails, and the process exits without a farewell, at which the launcher ends the rest.
#pragma once

#include "collective/module.h"
#include "graph/graph.h"

// How many ranks the launcher says that there are; 0 without a launcher. This loads nothing.
int world_launched_count(void);

// Loads MPI, which joining does too, but does not start it.
brazen_status *world_load(arena *scratch);

brazen_status *world_join(module_place *place);

// This process's rank, once it has joined others; else negative.
int world_own_rank(void);
// Whether this process speaks for all: it is rank 0, or alone.
bool world_leads(void);

// What ranks compare when they meet.
typedef struct world_meeting {
    const char *occasion;  // completes "rank 1 is ..."
    hash subject;          // must be the same on all ranks
    const char *complaint; // if it is not: completes "rank 1 differs from rank 0: ..."
    unsigned flags;        // receives the bits that any rank has set
    bool is_patient;       // no time limit here, as another rank may be waiting for its user
} world_meeting;

// Passes `failure` on. It fails on all ranks or on none, unless the world is lost.
brazen_status *world_meet(world_meeting *meeting, brazen_status *failure);

// A collective on host memory. `count` is that of the source.
brazen_status *world_exchange(graph_exchange exchange, brazen_type type, int64_t count,
                              const void *source, void *result);

// Gives all ranks the bytes of rank 0.
brazen_status *world_broadcast(void *bytes, size_t size);

// Limits a call that would wait for the other ranks for ever. If this fails the call may still be
// running, on a thread of its own, so its argument must be static.
brazen_status *world_call(void (*function)(void *argument), void *argument);

// For a rank that has failed among collectives, and so cannot tell where the others are.
void world_abandon(void);

// For a thread that watches another's wait: whether one that began at `start` has outlasted the
// limit, and the end of the world if it has.
bool world_is_late(double start);
void world_give_up(void);

bool world_is_lost(void);
brazen_status *world_report_loss(void);
