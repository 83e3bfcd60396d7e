// The commonest body of a product, a bias and a clamp, is done by the microkernel while the sums
// are in registers. It then stores them where they belong, and no routine runs at all.
#pragma once

#include "cpu/plan.h"

// If that is all that a kernel does, sets `*target` to the buffer that it fills, which has the
// elements of its anchor in their order; else to null.
brazen_status *cpu_finish_match(cpu_planner *planner, const kernel *kernel, cpu_finish *finish,
                                const buffer **target);
