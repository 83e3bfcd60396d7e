// The samples of `--calibration`, read from their files as they are asked for.
#pragma once

#include "command.h"
#include "model/model.h"

// Ready for use as `{.call = call}`, and to be closed however far it got.
typedef struct cli_calibration {
    const cli_call *call;
    model *model; // for its inputs
    struct cli_source *sources;
    const char **names;
    brazen_tensor *tensors;
    size_t count;          // of inputs that have files
    brazen_status *status; // why a sample could not be read
} cli_calibration;

brazen_status *cli_calibration_open(cli_calibration *samples, brazen_samples *reader);

// Returns the samples' own failure, if they had one, in place of the failure that it caused.
brazen_status *cli_calibration_close(cli_calibration *samples, brazen_status *status);
