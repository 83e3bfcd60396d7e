#include "media/picture.h"

#include <stdlib.h>
#include <string.h>

static const picture_format *const formats[] = {&picture_png, &picture_jpeg};

// Above any camera's, so that a damaged header cannot claim all of the memory.
enum { MOST_MEGAPIXELS = 500 };

const char picture_unfit_profile[] =
    "the colour profile is damaged or made for another kind of picture, so it is left out; "
    "if the colours look wrong, assign one in an editor";

int picture_colour_count(picture_layout layout) {
    static const int counts[] = {[PICTURE_GREY] = 1, [PICTURE_RGB] = 3, [PICTURE_CMYK] = 4};
    return counts[layout.colours];
}

int picture_channel_count(picture_layout layout) {
    return picture_colour_count(layout) + layout.has_alpha;
}

size_t picture_row_bytes(const picture *picture) {
    return (size_t)picture->width * (size_t)picture_channel_count(picture->layout) *
           number_bytes(picture->layout.type);
}

brazen_status *picture_allocate(picture *picture, arena *arena) {
    if (picture->width * picture->height > MOST_MEGAPIXELS * INT64_C(1000000))
        return status_create(BRAZEN_UNSUPPORTED,
                             "it has %" PRId64 "x%" PRId64 " pixels; crop it to %d million at most",
                             picture->width, picture->height, MOST_MEGAPIXELS);
    picture->pixels = arena_allocate(arena, (size_t)picture->height, picture_row_bytes(picture));
    if (picture->pixels) return NULL;
    return status_create(BRAZEN_OUT_OF_MEMORY,
                         "%" PRId64 "x%" PRId64 " pixels do not fit in memory; crop the picture",
                         picture->width, picture->height);
}

static const picture_chunk *find_chunk(const picture *picture, const char *name) {
    for (size_t index = 0; index < picture->chunk_count; index++)
        if (strcmp(picture->chunks[index].name, name) == 0) return &picture->chunks[index];
    return NULL;
}

// Its numbers are in hundred-thousandths, which programs round in various ways.
static bool chunk_differs(const picture_chunk *chunk, const int64_t *numbers, size_t count) {
    enum { SLACK = 100 };
    const uint8_t *bytes = chunk ? chunk->bytes : NULL;
    for (size_t index = 0; bytes && index < MIN(count, chunk->size / 4); index++) {
        int64_t number = 0;
        for (int byte = 0; byte < 4; byte++) number = number << 8 | *bytes++;
        if (llabs(number - numbers[index]) > SLACK) return true;
    }
    return false;
}

// By PNG's rules cICP beats a profile, and a profile or sRGB beats gAMA and cHRM.
bool picture_needs_chunks(const picture *picture) {
    static const uint8_t srgb_codes[] = {1, 13, 0, 1};
    static const int64_t srgb_gamma = 45455;
    static const int64_t srgb_primaries[] = {31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000};
    const picture_chunk *codes = find_chunk(picture, "cICP");
    if (codes && codes->size == sizeof srgb_codes)
        return memcmp(codes->bytes, srgb_codes, sizeof srgb_codes) != 0;
    if (picture->profile || find_chunk(picture, "sRGB")) return false;
    return chunk_differs(find_chunk(picture, "gAMA"), &srgb_gamma, 1) ||
           chunk_differs(find_chunk(picture, "cHRM"), srgb_primaries, ARRAY_COUNT(srgb_primaries));
}

typedef struct tiff {
    const uint8_t *bytes;
    size_t size;
} tiff;

// The number of `width` bytes at `offset`, in the byte order that the first byte names; 0 outside.
static uint32_t tiff_number(tiff tiff, uint64_t offset, int width) {
    if (offset + width > tiff.size) return 0;
    uint32_t number = 0;
    for (int byte = 0; byte < width; byte++)
        number =
            number << 8 | tiff.bytes[offset + (tiff.bytes[0] == 'M' ? byte : width - 1 - byte)];
    return number;
}

// The header points to a count and as many entries, each a tag, a type, a count and a value.
int picture_orientation(const void *exif, size_t size) {
    enum { MAGIC = 42, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112, TYPE_LONG = 4 };
    static const char label[] = "Exif\0";
    const size_t start =
        size >= sizeof label && !memcmp(exif, label, sizeof label) ? sizeof label : 0;
    const tiff tiff = {(const uint8_t *)exif + start, size - start};
    if (tiff_number(tiff, 2, 2) != MAGIC) return 1;
    const uint64_t directory = tiff_number(tiff, 4, 4), count = tiff_number(tiff, directory, 2);
    for (uint64_t index = 0; index < count; index++) {
        const uint64_t entry = directory + 2 + ENTRY_BYTES * index;
        if (tiff_number(tiff, entry, 2) != ORIENTATION_TAG) continue;
        const int width = tiff_number(tiff, entry + 2, 2) == TYPE_LONG ? 4 : 2;
        const uint32_t orientation = tiff_number(tiff, entry + 8, width);
        return orientation >= 1 && orientation <= 8 ? (int)orientation : 1;
    }
    return 1;
}

static bool has_signature(const char *bytes, size_t size, size_t offset, const char *signature) {
    const size_t length = strlen(signature);
    return size >= offset + length && memcmp(bytes + offset, signature, length) == 0;
}

// Downloads often bear the extension of another format, so it helps to say what they are.
static const char *foreign_kind(const void *bytes, size_t size) {
    static const struct {
        size_t offset;
        const char *signature, *kind;
    } kinds[] = {
        {8, "WEBP", "a WebP picture"},      {0, "GIF8", "a GIF picture"},
        {4, "ftypavif", "an AVIF picture"}, {4, "ftypheic", "a HEIC picture"},
        {0, "II*", "a TIFF picture"},       {0, "BM", "a BMP picture"},
    };
    for (size_t index = 0; index < ARRAY_COUNT(kinds); index++)
        if (has_signature(bytes, size, kinds[index].offset, kinds[index].signature))
            return kinds[index].kind;
    return size == 0 ? "empty" : "neither a PNG nor a JPEG picture";
}

brazen_status *picture_format_of_bytes(const void *bytes, size_t size,
                                       const picture_format **format) {
    for (size_t index = 0; index < ARRAY_COUNT(formats); index++) {
        *format = formats[index];
        if (has_signature(bytes, size, 0, (*format)->signature)) return NULL;
    }
    return status_create(BRAZEN_INVALID_ARGUMENT, "this is %s; save the picture as PNG or JPEG",
                         foreign_kind(bytes, size));
}

brazen_status *picture_format_of_path(const char *path, const picture_format **format) {
    for (size_t index = 0; index < ARRAY_COUNT(formats); index++) {
        *format = formats[index];
        for (size_t choice = 0; choice < ARRAY_COUNT((*format)->extensions); choice++)
            if ((*format)->extensions[choice] &&
                text_has_extension(path, (*format)->extensions[choice]))
                return NULL;
    }
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "the name gives no format to write; end it in .png or .jpg");
}

// Screenshots have an alpha channel that says nothing.
static bool is_opaque(const picture *picture) {
    const size_t sample = number_bytes(picture->layout.type);
    const size_t pixel = sample * (size_t)picture_channel_count(picture->layout);
    const uint8_t *bytes = picture->pixels;
    const size_t size = (size_t)picture->height * picture_row_bytes(picture);
    for (size_t end = pixel; end <= size; end += pixel)
        if (bytes[end - sample] != UINT8_MAX || bytes[end - 1] != UINT8_MAX) return false;
    return true;
}

brazen_status *picture_layout_in(const picture_format *format, const picture *picture,
                                 picture_layout *layout) {
    *layout = picture->layout;
    if (layout->has_alpha && !format->holds_alpha && !is_opaque(picture))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "%s cannot hold the picture's transparency; write a .png",
                             format->name);
    layout->has_alpha &= format->holds_alpha;
    if (!format->holds_16_bits) layout->type = BRAZEN_UINT8;
    if (layout->colours == PICTURE_CMYK) layout->colours = PICTURE_RGB;
    return NULL;
}
