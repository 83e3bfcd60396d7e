#include "media/y4m.h"

#include <string.h>

#include "base/text.h"

enum { LONGEST_LINE = 4096 };

// Deeper samples follow the `deep` name with their bits, and lose the siting. Most video has it on
// the left.
static const struct colour_row {
    const char *name, *deep;
    frame_family family;
    int x_shift, y_shift;
    frame_siting siting;
} colour_rows[] = {
    {"420mpeg2", "420p", FRAME_YUV, 1, 1, FRAME_LEFT},
    {"420jpeg", NULL, FRAME_YUV, 1, 1, FRAME_CENTRE},
    {"420", NULL, FRAME_YUV, 1, 1, FRAME_CENTRE},
    {"420paldv", NULL, FRAME_YUV, 1, 1, FRAME_TOP_LEFT},
    {"422", "422p", FRAME_YUV, 1, 0, FRAME_LEFT},
    {"444", "444p", FRAME_YUV, 0, 0, FRAME_LEFT},
    {"mono", "mono", FRAME_GREY, 0, 0, FRAME_LEFT},
    {0},
};

static bool parse_whole(const char *text, int64_t *number) {
    return text_is_integer(text, 0, INT32_MAX, number);
}

bool y4m_parse_ratio(const char *text, char separator, y4m_ratio *ratio) {
    const char *end = text_read_integer(text, 0, INT32_MAX, &ratio->numerator);
    if (end && *end == separator && parse_whole(end + 1, &ratio->denominator)) {
        if (ratio->numerator == 0 || ratio->denominator == 0) *ratio = (y4m_ratio){0};
        return true;
    }
    *ratio = (y4m_ratio){0};
    return false;
}

static bool is_named(const struct colour_row *row, const char *name, int64_t *bits) {
    *bits = 8;
    if (strcmp(name, row->name) == 0) return true;
    const char *depth = row->deep ? text_after(name, row->deep) : NULL;
    return depth && text_is_integer(depth, 8, 16, bits);
}

brazen_status *y4m_parse_colours(const char *name, frame_format *format) {
    int64_t bits = 0;
    const struct colour_row *row = colour_rows;
    while (row->name && !is_named(row, name, &bits)) row++;
    if (!row->name)
        return status_create(BRAZEN_UNSUPPORTED,
                             "the format '%s' is not supported; use 420, 422, 444 or mono, or a "
                             "deeper one such as 420p10",
                             name);
    format->family = row->family;
    format->type = bits > 8 ? BRAZEN_UINT16 : BRAZEN_UINT8;
    format->bits = (int)bits;
    format->x_shift = row->x_shift;
    format->y_shift = row->y_shift;
    format->siting = row->siting;
    return NULL;
}

// --- Reading ---

// `*is_whole` is false if the stream ends, or the room does, before the line.
static brazen_status *read_line(os_stream *stream, char *line, bool *is_whole) {
    size_t length = 0, count = 1;
    for (*is_whole = false; count == 1 && !*is_whole && length < LONGEST_LINE; length++) {
        STATUS_TRY(os_stream_read(stream, &line[length], 1, &count));
        *is_whole = count == 1 && line[length] == '\n';
    }
    line[length - 1] = '\0';
    return NULL;
}

static brazen_status *parse_tag(const char *tag, y4m_header *header) {
    const char *length = text_value_of(tag, "XLENGTH");
    frame_format *format = &header->format;
    bool is_valid = true;
    switch (tag[0]) {
    case 'W': is_valid = parse_whole(tag + 1, &format->width); break;
    case 'H': is_valid = parse_whole(tag + 1, &format->height); break;
    case 'F': is_valid = y4m_parse_ratio(tag + 1, ':', &header->rate); break;
    case 'A': is_valid = y4m_parse_ratio(tag + 1, ':', &header->aspect); break;
    case 'I': header->is_interlaced = tag[1] && strchr("tbm", tag[1]); break;
    case 'C': return y4m_parse_colours(tag + 1, format);
    default:
        format->full_range |= strcmp(tag, "XCOLORRANGE=FULL") == 0;
        if (length && !parse_whole(length, &header->length)) header->length = 0;
    }
    if (is_valid) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "the y4m tag '%s' is damaged; check the program that wrote it", tag);
}

brazen_status *y4m_read_header(os_stream *stream, y4m_header *header) {
    *header = (y4m_header){0};
    STATUS_TRY(y4m_parse_colours("420", &header->format));
    char line[LONGEST_LINE];
    bool is_whole;
    STATUS_TRY(read_line(stream, line, &is_whole));
    if (!is_whole)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the y4m header does not end; check the program that wrote it");
    for (char *tag = line, *end; *tag; tag = end) {
        end = tag + strcspn(tag, " ");
        if (*end) *end++ = '\0';
        STATUS_TRY(parse_tag(tag, header));
    }
    STATUS_TRY(frame_check_format(&header->format));
    const size_t stride = strlen(Y4M_FRAME_LINE) + frame_bytes(&header->format);
    if (!header->length) header->length = (int64_t)(os_stream_size(stream) / stride);
    return NULL;
}

brazen_status *y4m_read_frame(os_stream *stream, void *frame, size_t size, bool *was_read) {
    char start[sizeof Y4M_FRAME_LINE - 1], tags[LONGEST_LINE];
    size_t count;
    *was_read = false;
    STATUS_TRY(os_stream_read(stream, start, sizeof start, &count));
    if (count == 0) return NULL;
    if (memcmp(start, Y4M_FRAME_LINE, MIN(count, sizeof start - 1)) != 0)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "it does not start with FRAME; check that the header's size and "
                             "format are those of the frames");
    bool has_line = count == sizeof start;
    if (has_line && start[sizeof start - 1] != '\n') STATUS_TRY(read_line(stream, tags, &has_line));
    count = 0;
    if (has_line) STATUS_TRY(os_stream_read(stream, frame, size, &count));
    *was_read = count == size;
    if (*was_read) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "it is cut off after %zu of %zu bytes; check the program that wrote it",
                         count, size);
}

// --- Writing ---

static const struct colour_row *row_for(const frame_format *format) {
    const struct colour_row *found = NULL;
    for (const struct colour_row *row = colour_rows; row->name; row++) {
        const bool is_alike = row->family == format->family && row->x_shift == format->x_shift &&
                              row->y_shift == format->y_shift;
        if (is_alike && !found) found = row;
        if (is_alike && format->bits == 8 && row->siting == format->siting) return row;
    }
    return found;
}

void y4m_print_header(const y4m_header *header, text *line) {
    const frame_format *format = &header->format;
    const struct colour_row *row = row_for(format);
    text_print(line,
               Y4M_SIGNATURE "W%" PRId64 " H%" PRId64 " F%" PRId64 ":%" PRId64 " Ip A%" PRId64
                             ":%" PRId64 " C%s",
               format->width, format->height, header->rate.numerator, header->rate.denominator,
               header->aspect.numerator, header->aspect.denominator,
               format->bits > 8 ? row->deep : row->name);
    if (format->bits > 8) text_print(line, "%d", format->bits);
    text_print(line, " XCOLORRANGE=%s\n", format->full_range ? "FULL" : "LIMITED");
}
