// Where a video's frames go: to a y4m file or pipe, or through ffmpeg into any other file.
#pragma once

#include "ffmpeg.h"

// The caller sets the fields up to `encoder`, and its arena, logger and path.
typedef struct cli_video_output {
    y4m_header header;
    const cli_video_file *source; // or null
    int factor;                   // frames for each of the source's
    const char *options;          // ffmpeg's, or null
    cli_ffmpeg encoder;

    const char *aside; // what is written to until the end, unless that is the path itself
    bool is_timed;     // each frame carries its time, as the source's are uneven
    bool has_failed;   // to write a frame
    int64_t count;
} cli_video_output;

bool cli_is_y4m_output(const char *path);

// The first frame opens the output, so that a failure before it leaves an old file as it was.
brazen_status *cli_video_write(cli_video_output *output, const void *frame);

// Completes the file, with the frames so far.
brazen_status *cli_video_close(cli_video_output *output);
