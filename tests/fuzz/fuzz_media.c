// An input is a y4m stream, a picture, or else EXIF data. Libraries decode the pictures' pixels,
// but the metadata are read here.
#include <zlib.h>

#include "fuzz.h"
#include "media/picture.h"
#include "media/y4m.h"

enum { LARGEST_FRAME = 1 << 16 };

static bool read_header(span file, os_stream *stream, y4m_header *header) {
    *stream = (os_stream){FUZZ_FOLDER "/video.y4m"};
    fuzz_add_file(stream->name, span_from(file, strlen(Y4M_SIGNATURE)));
    return fuzz_succeeds(y4m_read_header(stream, header));
}

// Printing what was read, and reading that, gives frames of the same kind.
static void check_round_trip(const y4m_header *header, arena *arena) {
    text line = {.arena = arena};
    y4m_print_header(header, &line);
    y4m_header again;
    FUZZ_CHECK(read_header(span_of_text(&line), &(os_stream){0}, &again));
    FUZZ_CHECK(frame_bytes(&again.format) == frame_bytes(&header->format));
    FUZZ_CHECK(again.format.bits == header->format.bits);
    FUZZ_CHECK(again.format.siting == header->format.siting);
}

static void read_video(span file, arena *arena) {
    os_stream stream;
    y4m_header header;
    if (!read_header(file, &stream, &header)) return;
    const size_t size = frame_bytes(&header.format);
    FUZZ_CHECK(size > 0);
    void *frame = size <= LARGEST_FRAME ? arena_allocate(arena, size, 1) : NULL;
    for (bool was_read = frame; was_read;)
        fuzz_succeeds(y4m_read_frame(&stream, frame, size, &was_read));
    check_round_trip(&header, arena);
}

// A chunk is its size, its name, its body, and the checksum of the last two.
static void repair_png(uint8_t *bytes, size_t size) {
    for (size_t start = 8; start + 12 <= size;) {
        uint32_t word;
        memcpy(&word, bytes + start, sizeof word);
        const size_t length = __builtin_bswap32(word);
        if (length > size - start - 12) return;
        word = __builtin_bswap32((uint32_t)crc32_z(0, bytes + start + 4, length + 4));
        memcpy(bytes + start + 8 + length, &word, sizeof word);
        start += length + 12;
    }
}

static void read_picture(const picture_format *format, span file, arena *scratch) {
    uint8_t *bytes = arena_copy(scratch, file.bytes, file.size, 1);
    if (format == &picture_png) repair_png(bytes, file.size);
    arena arena = {fuzz_allocator};
    picture picture;
    if (fuzz_succeeds(format->decode(bytes, file.size, &arena, &picture))) {
        FUZZ_CHECK(picture.orientation >= 1 && picture.orientation <= 8);
        fuzz_touch(picture.pixels, (size_t)picture.height * picture_row_bytes(&picture));
        picture_needs_chunks(&picture);
    }
    arena_release(&arena);
}

void fuzz_one(span input, arena *arena) {
    const picture_format *format;
    if (span_starts_with(input, span_of(Y4M_SIGNATURE)))
        read_video(input, arena);
    else if (fuzz_succeeds(picture_format_of_bytes(input.bytes, input.size, &format)))
        read_picture(format, input, arena);
    else
        picture_orientation(input.bytes, input.size);
}
