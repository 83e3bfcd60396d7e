// Video files, through the ffmpeg and ffprobe that are installed. Frames travel in pipes; the other
// streams go from the source file straight to the encoder.
#pragma once

#include "media/y4m.h"

// What y4m cannot say about a file's video. Tags are null where it has none.
typedef struct cli_video_file {
    const char *path;
    const char *matrix, *siting, *primaries, *transfer;
    bool is_rgb;
    y4m_ratio rate, tick;
    double duration; // in seconds
    int64_t delay;   // in ticks, from the file's start to its first frame
    int64_t *times;  // of each frame in ticks, in order; null if they were not listed
    size_t time_count;
} cli_video_file;

// A running ffmpeg, and the pipe to it. Zeroed, it has not been started.
typedef struct cli_ffmpeg {
    arena *arena;
    brazen_logger logger;
    const char *path;
    os_program program;
    os_stream pipe;
} cli_ffmpeg;

// The words of a command. It keeps its first failure. Ready for use as `{.arena = arena}`.
typedef struct cli_words {
    arena *arena;
    const char **items;
    size_t count;
    bool failed;
} cli_words;

// A null word, as from a failed `arena_print`, is a failure.
#define CLI_ADD_WORDS(words, ...)                                                                  \
    cli_add_words(words, (const char *[]){__VA_ARGS__},                                            \
                  ARRAY_COUNT(((const char *[]){__VA_ARGS__})))
void cli_add_words(cli_words *words, const char *const *added, size_t count);

// Adds the words of a text that has spaces between them.
void cli_split_words(cli_words *words, const char *text);

// A path as a word that ffmpeg takes for neither an option nor an address.
const char *cli_ffmpeg_path(arena *arena, const char *path);

brazen_status *cli_ffmpeg_start(cli_ffmpeg *ffmpeg, cli_words *words, os_pipe_end end);

// Closes the pipe and waits. A failure quotes ffmpeg; what it says otherwise is a warning.
brazen_status *cli_ffmpeg_finish(cli_ffmpeg *ffmpeg, const char *remedy);
void cli_ffmpeg_kill(cli_ffmpeg *ffmpeg);

// `lists_times` asks for the delay too. It reads the whole file, but decodes only one frame.
brazen_status *cli_probe_video(cli_ffmpeg *ffprobe, bool lists_times, cli_video_file *file);

// The pipe gives y4m: every frame once if the times are listed, and else at a constant rate.
brazen_status *cli_start_decoder(cli_ffmpeg *ffmpeg, const cli_video_file *file);
