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

// As `world_meet`. If the world is lost, the device ceases to wait for it too.
brazen_status *team_meet(team *team, world_meeting *meeting, brazen_status *failure);

// "NCCL" or "MPI".
const char *team_transport(const team *team);
