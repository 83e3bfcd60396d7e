// YUV4MPEG2 streams: a line of tags, and then each frame after a line of its own.
#pragma once

#include "base/os_stream.h"
#include "media/frame.h"

#define Y4M_SIGNATURE "YUV4MPEG2 "
#define Y4M_FRAME_LINE "FRAME\n"

typedef struct y4m_ratio {
    int64_t numerator, denominator; // 0:0 is unknown
} y4m_ratio;

typedef struct y4m_header {
    frame_format format; // the matrix is never carried
    y4m_ratio rate, aspect;
    bool is_interlaced;
    int64_t length; // in frames; 0 if unknown
} y4m_header;

// Two whole numbers with `separator` between them.
bool y4m_parse_ratio(const char *text, char separator, y4m_ratio *ratio);

// Sets the samples of a format, and any siting that the name implies, from such as "420p10".
brazen_status *y4m_parse_colours(const char *name, frame_format *format);

// The signature has been read.
brazen_status *y4m_read_header(os_stream *stream, y4m_header *header);
void y4m_print_header(const y4m_header *header, text *line);

// `*was_read` is false at the end of the stream.
brazen_status *y4m_read_frame(os_stream *stream, void *frame, size_t size, bool *was_read);
