// What `brazen upscale` does alike for pictures and for video.
#pragma once

#include "base/os_stream.h"
#include "command.h"
#include "media/tiler.h"

typedef struct cli_upscaling {
    const cli_call *call;
    const char *input, *output;
    const char *label; // of the model
    tiling_request tiling;
    os_stream stream; // the input, if that is no folder
    text start;       // what has been read of it
} cli_upscaling;

bool cli_is_pipe(const char *path);

brazen_status *cli_upscale_read_model(const cli_upscaling *job, model **model);
void cli_upscale_report_tiling(const cli_upscaling *job, const tiler *tiler);

// With `--profile`, times the kernels of a worker that has run.
brazen_status *cli_upscale_profile(const cli_upscaling *job, const tiler_worker *worker);

brazen_status *cli_upscale_picture(cli_upscaling *job);
brazen_status *cli_upscale_folder(cli_upscaling *job);
brazen_status *cli_upscale_video(cli_upscaling *job);
