// A team is the engines, one on each rank, that run a model together. It gives their backends the
// collectives: through NCCL if each rank has a GPU to itself, and else through MPI.
#pragma once

#include "backend/backend.h"
#include "collective/world.h"

typedef struct team team;

// All ranks call it together, and it sets the device's `collectives`. The team lies in the arena,
// and must be closed before the device, even if this fails.
brazen_status *team_open(backend *device, module_place place, arena *arena, team **team);
void team_close(team *team);

// They enclose each launch of a plan that has collectives, which must be done within the world's
// limit. `team_end_launch` passes the launch's status on; after a failure the world is lost.
void team_begin_launch(team *team);
brazen_status *team_end_launch(team *team, backend_stream *stream, brazen_status *status);

// "NCCL" or "MPI".
const char *team_transport(const team *team);
