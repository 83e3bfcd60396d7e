#include "video_output.h"

#include <math.h>
#include <string.h>

#include "base/hash.h"

enum { IVF_HEADER_BYTES = 32, IVF_FRAME_BYTES = 12 };

// How to carry the other streams into a container, from one of another kind. `subtitles` is null if
// they can be copied, unless they are MP4's own.
static const struct container {
    const char *extension, *streams, *subtitles;
} containers[] = {
    {".mkv", "-c:a copy -map 1:t? -c:t copy", NULL},
    {".mp4", "-c:a copy", "mov_text"},
    {".m4v", "-c:a copy", "mov_text"},
    {".mov", "-c:a copy", "mov_text"},
    {".webm", "", "webvtt"},
    {NULL, "-c:a copy", NULL},
};

static const struct container *container_of(const char *path) {
    const struct container *row = containers;
    while (row->extension && !text_has_extension(path, row->extension)) row++;
    return row;
}

bool cli_is_y4m_output(const char *path) {
    return strcmp(path, "-") == 0 || text_has_extension(path, ".y4m") ||
           os_file_kind_of(path) == OS_SPECIAL_FILE;
}

// --- Timing ---

// In the source's ticks.
static double frame_interval(const cli_video_file *file) {
    return (double)file->rate.denominator * (double)file->tick.denominator /
           ((double)file->rate.numerator * (double)file->tick.numerator);
}

// Containers round times to their ticks, and some muxers to milliseconds before that.
static bool has_uneven_times(const cli_video_file *file) {
    const double millisecond = (double)file->tick.denominator / (double)file->tick.numerator / 1e3;
    const double interval = frame_interval(file), slack = fmin(fmax(millisecond, 1), interval / 2);
    for (size_t index = 0; index < file->time_count; index++)
        if (fabs((double)(file->times[index] - file->times[0]) - (double)index * interval) > slack)
            return true;
    return false;
}

static int64_t source_time(const cli_video_file *file, size_t index) {
    const size_t listed = MIN(index, file->time_count - 1);
    const double beyond = (double)(index - listed) * fmax(frame_interval(file), 1);
    return file->times[listed] - file->times[0] + llround(beyond);
}

// In ticks that are `factor` times finer than the source's.
static int64_t next_time(const cli_video_output *output) {
    const size_t index = (size_t)(output->count / output->factor);
    const int64_t time = source_time(output->source, index);
    const int64_t interval = source_time(output->source, index + 1) - time;
    return time * output->factor + interval * (output->count % output->factor);
}

// --- IVF, the plainest container that gives each frame a time ---

static void put_number(uint8_t *bytes, int size, int64_t number) {
    for (int index = 0; index < size; index++) bytes[index] = (uint8_t)(number >> 8 * index);
}

// The tags are those by which ffmpeg knows raw pixel formats.
static void append_ivf_header(const cli_video_output *output, text *bytes) {
    static const struct {
        char plain[5], deep[4];
    } tags[] = {{"444P", "Y3\0"}, {"Y42B", "Y3\12"}, {"I420", "Y3\13"}, {"Y800", "Y1\0"}};
    const frame_format *format = &output->header.format;
    const int row = format->family == FRAME_GREY ? 3 : format->x_shift + format->y_shift;
    uint8_t header[IVF_HEADER_BYTES] = {'D', 'K', 'I', 'F', 0, 0, IVF_HEADER_BYTES};
    memcpy(&header[8], format->bits > 8 ? tags[row].deep : tags[row].plain, 4);
    if (format->bits > 8) header[11] = (uint8_t)format->bits;
    put_number(&header[12], 2, format->width);
    put_number(&header[14], 2, format->height);
    put_number(&header[16], 4, output->source->tick.denominator * output->factor);
    put_number(&header[20], 4, output->source->tick.numerator);
    text_append_bytes(bytes, header, sizeof header);
}

// --- The encoder ---

// Later releases of ffmpeg take a tag from the frames, and earlier ones from the option.
static void add_tag(cli_words *words, text *filters, const char *option, const char *parameter,
                    const char *value) {
    if (!value) return;
    CLI_ADD_WORDS(words, option, value);
    text_print(filters, ",setparams=%s=%s", parameter, value);
}

static void add_video_words(const cli_video_output *output, cli_words *words) {
    static const cli_video_file no_file = {0};
    const cli_video_file *source = output->source ? output->source : &no_file;
    const frame_format *format = &output->header.format;
    const y4m_ratio aspect = output->header.aspect;
    text filters = {words->arena};
    text_print(&filters, "setsar=%" PRId64 "/%" PRId64 ":max=65535", aspect.numerator,
               MAX(aspect.denominator, 1));
    add_tag(words, &filters, "-color_range", "range", format->full_range ? "pc" : "tv");
    add_tag(words, &filters, "-colorspace", "colorspace", frame_matrix_name(format->matrix));
    add_tag(words, &filters, "-color_primaries", "color_primaries", source->primaries);
    add_tag(words, &filters, "-color_trc", "color_trc", source->transfer);
    if (format->x_shift)
        CLI_ADD_WORDS(words, "-chroma_sample_location", frame_siting_name(format->siting));
    if (output->is_timed || source->delay) {
        const char *tick = arena_print(words->arena, "%" PRId64 "/%" PRId64, source->tick.numerator,
                                       source->tick.denominator * output->factor);
        CLI_ADD_WORDS(words, "-enc_time_base:v", tick);
        if (tick)
            text_print(&filters, ",settb=%s,setpts=PTS+%" PRId64, tick,
                       source->delay * output->factor);
    }
    const char *chain = text_string(&filters);
    CLI_ADD_WORDS(words, "-vf", chain, "-fps_mode", "passthrough");
}

static void add_other_streams(const cli_video_output *output, cli_words *words) {
    const struct container *from = container_of(output->source->path);
    const struct container *to = container_of(output->encoder.path);
    const bool has_mp4_text = from->subtitles && strcmp(from->subtitles, "mov_text") == 0;
    const char *subtitles = to->subtitles ? to->subtitles : has_mp4_text ? "ass" : "copy";
    cli_split_words(words, "-map 0:v -map 1:a? -map 1:s? -map_metadata 1 -map_chapters 1");
    cli_split_words(words, to->streams);
    if (from == to) cli_split_words(words, "-c:a copy");
    CLI_ADD_WORDS(words, "-c:s", from == to ? "copy" : subtitles);
}

// The name keeps the extension, from which ffmpeg takes the container.
static brazen_status *choose_aside(cli_video_output *output) {
    arena *arena = output->encoder.arena;
    const char *path = output->encoder.path;
    const char *folder = os_parent_folder(arena, path), *dot = strrchr(os_file_name(path), '.');
    if (!dot)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "%s: the name gives no format to write; end it in .y4m, .mkv or .mp4",
                             path);
    STATUS_TRY_MEMORY(folder);
    const double now = os_seconds();
    const hash unique = hash_bytes((hash){(uintptr_t)output}, &now, sizeof now);
    output->aside =
        arena_print(arena, "%s/" OS_UNFINISHED_PREFIX "%" PRIx64 "%s", folder, unique.low, dot);
    return output->aside ? NULL : status_no_memory();
}

static brazen_status *start_encoder(cli_video_output *output) {
    arena *arena = output->encoder.arena;
    const cli_video_file *source = output->source;
    output->is_timed = source && source->times && has_uneven_times(source);
    STATUS_TRY(choose_aside(output));
    cli_words words = {arena};
    cli_split_words(&words, "ffmpeg -nostdin -v error");
    cli_split_words(&words, output->is_timed ? "-f ivf -c:v rawvideo" : "-f yuv4mpegpipe");
    CLI_ADD_WORDS(&words, "-i", "pipe:0");
    if (source) {
        const char *path = cli_ffmpeg_path(arena, source->path);
        CLI_ADD_WORDS(&words, "-i", path);
        add_other_streams(output, &words);
    }
    add_video_words(output, &words);
    cli_split_words(&words, output->options ? output->options : "-crf 18");
    const char *aside = cli_ffmpeg_path(arena, output->aside);
    CLI_ADD_WORDS(&words, aside);
    // ffmpeg counts an MPEG stream's time from the first of the tracks in use, so use its video.
    if (source) cli_split_words(&words, "-map 1:V:0 -c copy -f null -");
    return cli_ffmpeg_start(&output->encoder, &words, OS_WRITE_ITS_INPUT);
}

// --- Writing ---

// A new file grows under its own name, where it can be watched, and keeps what fits on the disk.
static brazen_status *create_y4m(cli_video_output *output) {
    cli_ffmpeg *encoder = &output->encoder;
    if (strcmp(encoder->path, "-") == 0 || os_file_kind_of(encoder->path) != OS_PLAIN_FILE)
        return os_stream_create(encoder->path, &encoder->pipe);
    STATUS_TRY(choose_aside(output));
    STATUS_TRY_AT(os_stream_create(output->aside, &encoder->pipe), "%s", encoder->path);
    encoder->pipe.name = encoder->path;
    return NULL;
}

static brazen_status *open_output(cli_video_output *output) {
    cli_ffmpeg *encoder = &output->encoder;
    STATUS_TRY(cli_is_y4m_output(encoder->path) ? create_y4m(output) : start_encoder(output));
    text header = {encoder->arena};
    if (output->is_timed)
        append_ivf_header(output, &header);
    else
        y4m_print_header(&output->header, &header);
    STATUS_TRY_MEMORY(text_string(&header));
    return os_stream_write(&encoder->pipe, header.characters, header.length, NULL, 0);
}

static brazen_status *write_frame(cli_video_output *output, const void *frame) {
    os_stream *stream = &output->encoder.pipe;
    if (!stream->is_open) STATUS_TRY(open_output(output));
    const size_t size = frame_bytes(&output->header.format);
    uint8_t head[IVF_FRAME_BYTES] = Y4M_FRAME_LINE;
    if (output->is_timed) {
        put_number(&head[0], 4, (int64_t)size);
        put_number(&head[4], 8, next_time(output));
    }
    output->count++;
    return os_stream_write(stream, head, output->is_timed ? sizeof head : strlen(Y4M_FRAME_LINE),
                           frame, size);
}

brazen_status *cli_video_write(cli_video_output *output, const void *frame) {
    brazen_status *status = write_frame(output, frame);
    output->has_failed |= status != NULL;
    return status;
}

brazen_status *cli_video_close(cli_video_output *output) {
    static const char remedy[] = "check that the disk has room, choose a container that holds "
                                 "these streams, such as .mkv, or change --encode";
    cli_ffmpeg *encoder = &output->encoder;
    brazen_status *status = encoder->program.process ? cli_ffmpeg_finish(encoder, remedy)
                                                     : os_stream_close(&encoder->pipe);
    if (!output->aside) return status;
    if (status || output->has_failed) {
        os_remove_file(output->aside);
        return status;
    }
    if (os_move_file(output->aside, encoder->path)) return NULL;
    return status_create(BRAZEN_FILE_ERROR, "cannot replace '%s'; take the result from '%s'",
                         encoder->path, output->aside);
}
