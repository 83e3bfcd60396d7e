// Still pictures, and the file formats that hold them.
#pragma once

#include "base/number.h"
#include "base/status.h"
#include "base/text.h"

typedef enum picture_colours {
    PICTURE_GREY,
    PICTURE_RGB,
    PICTURE_CMYK, // inverted, as JPEG files have it: 0 is full ink
} picture_colours;

// A pixel is its colours and then its alpha, which they are not multiplied by.
typedef struct picture_layout {
    brazen_type type; // uint8 or uint16, over the whole range
    picture_colours colours;
    bool has_alpha;
} picture_layout;

// A PNG chunk that says what the colours mean, such as gAMA or cICP.
typedef struct picture_chunk {
    char name[5];
    const void *bytes;
    size_t size;
} picture_chunk;

typedef struct picture {
    picture_layout layout;
    int64_t width, height;
    void *pixels;        // row after row, without padding
    int orientation;     // as in EXIF; 1 is upright
    const void *profile; // ICC, or null
    size_t profile_size;
    picture_chunk *chunks;
    size_t chunk_count;
    const char *loss; // a warning about what its file had and it lacks, or null
} picture;

int picture_colour_count(picture_layout layout);
int picture_channel_count(picture_layout layout);
size_t picture_row_bytes(const picture *picture);

// Gives a picture with a layout and a size the memory for its pixels.
brazen_status *picture_allocate(picture *picture, arena *arena);

// Whether it has chunks that give its colours another meaning than its profile, or sRGB, would.
bool picture_needs_chunks(const picture *picture);

extern const char picture_unfit_profile[]; // a `loss`

// The orientation in EXIF data, with or without JPEG's label before them; 1 if they have none.
int picture_orientation(const void *exif, size_t size);

typedef struct picture_format {
    const char *name, *signature, *extensions[2];
    int64_t longest_side;
    bool holds_alpha, holds_16_bits;
    // The picture lives in the arena, and owes nothing to the bytes.
    brazen_status *(*decode)(const void *bytes, size_t size, arena *arena, picture *picture);
    // Sets `loss` if the file cannot say all that the picture does of its colours.
    brazen_status *(*encode)(const picture *picture, text *file, const char **loss);
} picture_format;

extern const picture_format picture_png, picture_jpeg;

brazen_status *picture_format_of_bytes(const void *bytes, size_t size,
                                       const picture_format **format);
brazen_status *picture_format_of_path(const char *path, const picture_format **format);

// The layout nearest to the picture's that the format can hold. It fails rather than lose
// transparency.
brazen_status *picture_layout_in(const picture_format *format, const picture *picture,
                                 picture_layout *layout);
