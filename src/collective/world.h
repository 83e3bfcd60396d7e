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

brazen_status *world_join(module_place *place);

// This process's rank, once it has joined others; else negative.
int world_own_rank(void);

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

// For a rank that has failed among collectives, and so cannot tell where the others are.
void world_abandon(void);
bool world_is_lost(void);
