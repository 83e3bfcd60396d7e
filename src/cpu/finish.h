// The commonest body of a product, a bias and a clamp, is done by the microkernel while the sums
// are in registers. It then stores them where they belong, and no routine runs at all.
#pragma once

#include "cpu/plan.h"

// The buffer that a body stores to, if it has just one store; else null.
const buffer *cpu_only_store(const program *body);

// If that is all that a kernel does, sets `*target` to the buffer that it fills, which has the
// elements of its anchor in their order; else to null.
brazen_status *cpu_finish_match(cpu_planner *planner, const kernel *kernel, cpu_finish *finish,
                                const buffer **target);
