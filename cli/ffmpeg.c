#include "ffmpeg.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_QUOTED = 400 }; // characters of what ffmpeg says

// All that both y4m and we take. ffmpeg picks the one that loses least.
#define PIXEL_FORMATS                                                                              \
    "yuv420p|yuv422p|yuv444p|yuvj420p|yuvj422p|yuvj444p|gray|gray9|gray10|gray12|gray16|"          \
    "yuv420p9|yuv422p9|yuv444p9|yuv420p10|yuv422p10|yuv444p10|yuv420p12|yuv422p12|yuv444p12|"      \
    "yuv420p14|yuv422p14|yuv444p14|yuv420p16|yuv422p16|yuv444p16"

// --- Running it ---

void cli_add_words(cli_words *words, const char *const *added, size_t count) {
    for (size_t index = 0; index < count; index++) {
        const char **word = ARENA_APPEND(words->arena, words->items, words->count);
        words->failed |= !word || !added[index];
        if (word) *word = added[index];
    }
}

void cli_split_words(cli_words *words, const char *text) {
    for (size_t length; *(text += strspn(text, " \t\n")); text += length) {
        length = strcspn(text, " \t\n");
        const char *word = arena_copy_text(words->arena, text, length);
        cli_add_words(words, &word, 1);
    }
}

const char *cli_ffmpeg_path(arena *arena, const char *path) {
    return arena_print(arena, "file:%s", path);
}

brazen_status *cli_ffmpeg_start(cli_ffmpeg *ffmpeg, cli_words *words, os_pipe_end end) {
    STATUS_TRY_MEMORY(ARENA_APPEND(words->arena, words->items, words->count) && !words->failed);
    brazen_status *status = os_program_start(words->items, end, &ffmpeg->program, &ffmpeg->pipe);
    return status_at(status, "%s: video files other than y4m need ffmpeg", ffmpeg->path);
}

// Older releases of ffmpeg say so, but exit as if all were well.
static bool has_lost_its_end(const char *said) {
    return strstr(said, "Error writing trailer") || strstr(said, "Error closing file");
}

brazen_status *cli_ffmpeg_finish(cli_ffmpeg *ffmpeg, const char *remedy) {
    brazen_status_destroy(os_stream_close(&ffmpeg->pipe));
    text said = {ffmpeg->arena};
    const bool succeeded = os_program_finish(&ffmpeg->program, &said);
    STATUS_TRY_MEMORY(text_string(&said));
    while (said.length > 0 && said.characters[said.length - 1] == '\n') said.length--;
    for (size_t index = 0; index < said.length; index++)
        if (said.characters[index] == '\n') said.characters[index] = ' ';
    const int length = (int)MIN(said.length, MOST_QUOTED);
    if (!succeeded || has_lost_its_end(text_string(&said)))
        return status_create(BRAZEN_FILE_ERROR, "%s: %s failed (%.*s); %s", ffmpeg->path,
                             ffmpeg->pipe.name, length, text_string(&said), remedy);
    if (length > 0)
        status_log(ffmpeg->logger, BRAZEN_WARNING, "%s: %s says: %.*s", ffmpeg->path,
                   ffmpeg->pipe.name, length, text_string(&said));
    return NULL;
}

void cli_ffmpeg_kill(cli_ffmpeg *ffmpeg) {
    os_program_kill(&ffmpeg->program);
    brazen_status_destroy(os_stream_close(&ffmpeg->pipe));
    os_program_finish(&ffmpeg->program, &(text){ffmpeg->arena});
}

static const char *ratio_word(arena *arena, y4m_ratio ratio) {
    return arena_print(arena, "%" PRId64 "/%" PRId64, ratio.numerator, ratio.denominator);
}

// --- Probing ---

static brazen_status *ask(cli_ffmpeg *ffprobe, const char *entries, const char *form,
                          text *answer) {
    cli_words words = {ffprobe->arena};
    const char *path = cli_ffmpeg_path(ffprobe->arena, ffprobe->path);
    CLI_ADD_WORDS(&words, "ffprobe", "-v", "error", "-select_streams", "V:0", "-show_entries",
                  entries, "-of", form, path);
    STATUS_TRY(cli_ffmpeg_start(ffprobe, &words, OS_READ_ITS_OUTPUT));
    brazen_status *status = os_stream_read_rest(&ffprobe->pipe, answer);
    return status_first(status, cli_ffmpeg_finish(ffprobe, "give a picture or a video"));
}

// From lines of `key=value`. Null for a value that is missing or unknown.
static const char *fact(const text *facts, const char *key) {
    static const char *const unknowns[] = {"", "N/A", "unknown", "unspecified", "reserved"};
    const char *pattern = arena_print(facts->arena, "%s=", key);
    const char *value = pattern ? strstr(text_string(facts), pattern) : NULL;
    if (!value) return NULL;
    value += strlen(pattern);
    value = arena_copy_text(facts->arena, value, strcspn(value, "\n"));
    for (size_t index = 0; value && index < ARRAY_COUNT(unknowns); index++)
        if (strcmp(value, unknowns[index]) == 0) return NULL;
    return value;
}

static y4m_ratio ratio_fact(const text *facts, const char *key) {
    const char *value = fact(facts, key);
    y4m_ratio ratio = {0};
    if (value) y4m_parse_ratio(value, '/', &ratio);
    return ratio;
}

static double number_fact(const text *facts, const char *key) {
    const char *value = fact(facts, key);
    return value ? strtod(value, NULL) : 0;
}

// The rate that all times fit is the field rate of interlaced video, and huge if they are uneven.
static y4m_ratio choose_rate(y4m_ratio fitting, y4m_ratio average) {
    const bool is_far_above = (double)fitting.numerator * (double)average.denominator >
                              1.5 * (double)average.numerator * (double)fitting.denominator;
    const y4m_ratio rate = !fitting.numerator || is_far_above ? average : fitting;
    return rate.numerator ? rate : (y4m_ratio){25, 1};
}

static int compare_times(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

// A recording that starts between two key frames has packets that give no frame, so only decoding
// tells when it starts. The answer has comments, and then the line "stream, decoding time, ...".
static brazen_status *find_first_frame(cli_ffmpeg *ffmpeg, y4m_ratio tick, int64_t *first) {
    arena *arena = ffmpeg->arena;
    const char *path = cli_ffmpeg_path(arena, ffmpeg->path), *base = ratio_word(arena, tick);
    cli_words words = {arena};
    cli_split_words(&words, "ffmpeg -nostdin -v quiet -copyts");
    CLI_ADD_WORDS(&words, "-i", path, "-enc_time_base:v", base);
    cli_split_words(&words, "-map 0:V:0 -frames:v 1 -fps_mode passthrough -f framecrc pipe:1");
    STATUS_TRY(cli_ffmpeg_start(ffmpeg, &words, OS_READ_ITS_OUTPUT));
    text answer = {arena};
    brazen_status *status = os_stream_read_rest(&ffmpeg->pipe, &answer);
    cli_ffmpeg_kill(ffmpeg); // a failure recurs in the decoder, which reports it
    STATUS_TRY(status);
    STATUS_TRY_MEMORY(text_string(&answer));
    const char *line = strstr(text_string(&answer), "\n0,");
    if (line) *first = strtoll(line + strlen("\n0,"), NULL, 10);
    return NULL;
}

// Lines read "time,flags", where D marks a frame that an edit list discards.
static brazen_status *list_times(cli_ffmpeg *ffprobe, int64_t first, cli_video_file *file) {
    text lines = {ffprobe->arena};
    STATUS_TRY(ask(ffprobe, "packet=pts,flags", "csv=p=0", &lines));
    int64_t *times = NULL;
    size_t count = 0, length;
    for (const char *line = text_string(&lines); *(line += strspn(line, "\n")); line += length) {
        length = strcspn(line, "\n");
        if (strncmp(line, "N/A", 3) == 0) return NULL;
        char *end;
        const int64_t time = strtoll(line, &end, 10);
        if (end == line || time < first || strcspn(end, "D\n") < strcspn(end, "\n")) continue;
        STATUS_TRY_MEMORY(ARENA_APPEND(ffprobe->arena, times, count));
        times[count - 1] = time;
    }
    if (count == 0) return NULL;
    qsort(times, count, sizeof *times, compare_times);
    file->times = times;
    file->time_count = count;
    return NULL;
}

brazen_status *cli_probe_video(cli_ffmpeg *ffprobe, bool lists_times, cli_video_file *file) {
    text facts = {ffprobe->arena};
    STATUS_TRY(ask(ffprobe,
                   "stream=pix_fmt,color_space,color_primaries,color_transfer,chroma_location,"
                   "field_order,r_frame_rate,avg_frame_rate,time_base:"
                   "format=start_time,duration",
                   "default=noprint_wrappers=1", &facts));
    const char *pixels = fact(&facts, "pix_fmt"), *fields = fact(&facts, "field_order");
    if (!pixels)
        return status_create(
            BRAZEN_INVALID_ARGUMENT,
            "%s: it has no video that ffmpeg can decode; give a picture or a video", ffprobe->path);
    *file = (cli_video_file){
        .path = ffprobe->path,
        .matrix = fact(&facts, "color_space"),
        .siting = fact(&facts, "chroma_location"),
        .primaries = fact(&facts, "color_primaries"),
        .transfer = fact(&facts, "color_transfer"),
        .is_rgb = strstr(pixels, "rgb") || strstr(pixels, "bgr") || strstr(pixels, "gbr") ||
                  strstr(pixels, "pal"),
        .rate =
            choose_rate(ratio_fact(&facts, "r_frame_rate"), ratio_fact(&facts, "avg_frame_rate")),
        .tick = ratio_fact(&facts, "time_base"),
        .duration = number_fact(&facts, "duration"),
    };
    if (file->is_rgb) file->matrix = "bt709";
    if (!lists_times || !file->tick.numerator) return NULL;
    const double start = number_fact(&facts, "start_time") * (double)file->tick.denominator /
                         (double)file->tick.numerator;
    int64_t first = llround(start);
    STATUS_TRY(find_first_frame(ffprobe, file->tick, &first));
    file->delay = MAX(first - llround(start), 0);
    // Each field of interlaced video may be a packet of its own.
    const bool is_progressive = !fields || strcmp(fields, "progressive") == 0;
    return is_progressive ? list_times(ffprobe, first, file) : NULL;
}

// --- Decoding ---

// ffmpeg starts its filters anew where a video changes its size, so none may count from its start.
brazen_status *cli_start_decoder(cli_ffmpeg *ffmpeg, const cli_video_file *file) {
    arena *arena = ffmpeg->arena;
    const char *rate = ratio_word(arena, file->rate), *path = cli_ffmpeg_path(arena, file->path);
    STATUS_TRY_MEMORY(rate);
    text filters = {arena};
    if (!file->times) text_print(&filters, "fps=%s,", rate);
    if (file->is_rgb) text_print(&filters, "scale=out_color_matrix=bt709,");
    text_print(&filters, "format=" PIXEL_FORMATS);
    const char *chain = text_string(&filters);
    cli_words words = {arena};
    cli_split_words(&words, "ffmpeg -nostdin -v error");
    if (file->times) CLI_ADD_WORDS(&words, "-r", rate); // on an input, this replaces its times
    CLI_ADD_WORDS(&words, "-i", path, "-map", "0:V:0", "-vf", chain);
    cli_split_words(&words, "-fps_mode passthrough -strict -1 -f yuv4mpegpipe pipe:1");
    return cli_ffmpeg_start(ffmpeg, &words, OS_READ_ITS_OUTPUT);
}
