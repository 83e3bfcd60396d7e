// Runs a model on the job's samples, with nodes added that sum its tensors up. Only those results
// leave the device.
#pragma once

#include "quantize/job.h"

typedef struct quantize_watch {
    const quantize_value *value; // of the main graph
    const char *others[2];       // further tensors that the nodes read, or null
    void *self;
} quantize_watch;

typedef struct quantize_probe {
    // Writes the nodes for a watch, given its tensors, and returns their result.
    const char *(*build)(model_editor *editor, const char *const *tensors,
                         const quantize_watch *watch);
    // Takes that result for one sample.
    brazen_status *(*collect)(const quantize_watch *watch, const brazen_tensor *result);
    const char *stage; // for the progress; null if only shapes are asked for, of the first sample
    quantize_watch *watches; // in the order of their values
    size_t watch_count;
} quantize_probe;

brazen_status *quantize_probe_add(quantize_probe *probe, arena *arena, quantize_watch watch);
brazen_status *quantize_probe_run(quantize_job *job, const quantize_probe *probe);

// Nodes that reduce all of a tensor to a list of one. They do so in two steps, as a single row
// would keep only one thread busy.
const char *quantize_reduce(model_editor *editor, const char *type, const char *x, int rank);

// Sets the type and the rank of each tensor in the main graph. Files need not declare them.
brazen_status *quantize_find_types(quantize_job *job);
