// PNG, through libpng. It reports a fault by a long jump, so all that the work changes lives in
// a `codec` that belongs to the function above the one that calls `setjmp`.
#include <ctype.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "media/picture.h"

typedef struct codec {
    png_structp png;
    png_infop info;
    const uint8_t *unread;
    size_t unread_size;
    char fault[160];
    bool doubts_profile, lacks_memory;
} codec;

// These are read as bytes. Left to libpng, they would be checked against each other, and some
// dropped or made up; and its older releases lack the last four.
static const png_byte raw_chunks[] = "eXIf\0gAMA\0cHRM\0sRGB\0cICP\0mDCV\0cLLI\0acTL";
enum { RAW_CHUNK_COUNT = sizeof raw_chunks / 5 };

static void fail(png_structp png, png_const_charp message) {
    codec *codec = png_get_error_ptr(png);
    snprintf(codec->fault, sizeof codec->fault, "%s", message);
    png_longjmp(png, 1);
}

// Warnings are about optional chunks, of which only the profile matters.
static void warn(png_structp png, png_const_charp message) {
    codec *codec = png_get_error_ptr(png);
    codec->doubts_profile |= strncmp(message, "iCCP", 4) == 0;
}

// Without memory libpng blames the file, or drops an optional chunk such as the orientation.
static png_voidp allocate(png_structp png, png_alloc_size_t size) {
    codec *codec = png_get_mem_ptr(png);
    void *memory = memory_allocate((brazen_allocator){0}, size);
    codec->lacks_memory |= !memory;
    return memory;
}

static void release(png_structp png, png_voidp memory) {
    (void)png;
    memory_free((brazen_allocator){0}, memory);
}

static brazen_status *outcome(const codec *codec, brazen_status *status) {
    return status_first(codec->lacks_memory ? status_no_memory() : NULL, status);
}

static void configure(png_structp png) {
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, raw_chunks, RAW_CHUNK_COUNT);
    png_set_option(png, PNG_SKIP_sRGB_CHECK_PROFILE, PNG_OPTION_ON);
    png_set_benign_errors(png, 1);
}

// --- Reading ---

static void read_bytes(png_structp png, png_bytep target, size_t size) {
    codec *codec = png_get_io_ptr(png);
    if (size > codec->unread_size) png_error(png, "it is cut short");
    memcpy(target, codec->unread, size);
    codec->unread += size;
    codec->unread_size -= size;
    // libpng would take the memory that a chunk claims, up to 2 GB, before it found that out.
    if (png_get_io_state(png) & PNG_IO_CHUNK_HDR && png_get_uint_32(target) > codec->unread_size)
        png_error(png, "it is cut short");
}

// ImageMagick and GIMP have long saved EXIF data as text: a name, a size, and lines of hex digits.
static int orientation_in_text(const codec *codec) {
    png_textp texts;
    const int count = png_get_text(codec->png, codec->info, &texts, NULL);
    for (int index = 0; index < count; index++) {
        if (strcmp(texts[index].key, "Raw profile type exif") != 0 &&
            strcmp(texts[index].key, "Raw profile type APP1") != 0)
            continue;
        uint8_t exif[4096]; // the first directory is near the start
        size_t size = 0;
        const char *digits = texts[index].text;
        for (int line = 0; line < 3 && strchr(digits, '\n'); line++)
            digits = strchr(digits, '\n') + 1;
        for (; size < sizeof exif && isxdigit((uint8_t)digits[0]) && digits[1]; size++) {
            exif[size] = (uint8_t)strtol((char[]){digits[0], digits[1], 0}, NULL, 16);
            digits += 2 + (digits[2] == '\n');
        }
        return picture_orientation(exif, size);
    }
    return 1;
}

static brazen_status *read_chunk(const png_unknown_chunk *found, arena *arena, picture *picture) {
    const char *name = (const char *)found->name;
    if (strcmp(name, "eXIf") == 0) {
        picture->orientation = picture_orientation(found->data, found->size);
    } else if (strcmp(name, "acTL") == 0) {
        picture->loss = "it is animated, and only its still picture is read; "
                        "for all the frames, convert it to a video";
    } else {
        picture_chunk *chunk = ARENA_APPEND(arena, picture->chunks, picture->chunk_count);
        STATUS_TRY_MEMORY(chunk);
        memcpy(chunk->name, name, sizeof chunk->name);
        chunk->size = found->size;
        STATUS_TRY_MEMORY(chunk->bytes = arena_copy(arena, found->data, found->size, 1));
    }
    return NULL;
}

static brazen_status *read_metadata(const codec *codec, arena *arena, picture *picture) {
    png_bytep bytes;
    png_uint_32 size;
    png_charp name;
    int compression;
    if (png_get_iCCP(codec->png, codec->info, &name, &compression, &bytes, &size)) {
        STATUS_TRY_MEMORY(picture->profile = arena_copy(arena, bytes, size, 1));
        picture->profile_size = size;
    } else if (codec->doubts_profile) {
        picture->loss = picture_unfit_profile;
    }
    picture->orientation = orientation_in_text(codec);
    png_unknown_chunkp found;
    const int count = png_get_unknown_chunks(codec->png, codec->info, &found);
    for (int index = 0; index < count; index++)
        STATUS_TRY(read_chunk(&found[index], arena, picture));
    return NULL;
}

static brazen_status *read_picture(codec *codec, arena *arena, picture *picture) {
    png_structp png = codec->png;
    png_set_read_fn(png, codec, read_bytes);
    configure(png);
    png_read_info(png, codec->info);
    png_set_expand(png); // palettes, depths under 8 bits and tRNS
    png_set_swap(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, codec->info);

    const int kind = png_get_color_type(png, codec->info);
    picture->layout = (picture_layout){
        png_get_bit_depth(png, codec->info) == 16 ? BRAZEN_UINT16 : BRAZEN_UINT8,
        kind & PNG_COLOR_MASK_COLOR ? PICTURE_RGB : PICTURE_GREY, kind & PNG_COLOR_MASK_ALPHA};
    picture->width = png_get_image_width(png, codec->info);
    picture->height = png_get_image_height(png, codec->info);
    STATUS_TRY(picture_allocate(picture, arena));
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < (size_t)picture->height; row++)
            png_read_row(png, (png_bytep)picture->pixels + row * picture_row_bytes(picture), NULL);
    png_read_end(png, codec->info); // eXIf may follow the pixels
    return read_metadata(codec, arena, picture);
}

static brazen_status *try_reading(codec *codec, arena *arena, picture *picture) {
    if (setjmp(png_jmpbuf(codec->png)))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the PNG picture is damaged (%s); save or copy it again",
                             codec->fault);
    return read_picture(codec, arena, picture);
}

static brazen_status *decode(const void *bytes, size_t size, arena *arena, picture *picture) {
    codec codec = {.unread = bytes, .unread_size = size};
    codec.png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &codec, fail, warn, &codec,
                                         allocate, release);
    codec.info = png_create_info_struct(codec.png);
    *picture = (struct picture){0};
    brazen_status *status = codec.info ? try_reading(&codec, arena, picture) : status_no_memory();
    png_destroy_read_struct(&codec.png, &codec.info, NULL);
    return outcome(&codec, status);
}

// --- Writing ---

static void write_bytes(png_structp png, png_bytep bytes, size_t size) {
    text_append_bytes(png_get_io_ptr(png), bytes, size);
}

static void flush_nothing(png_structp png) { (void)png; }

static void write_picture(const codec *codec, const picture *picture, text *file) {
    png_structp png = codec->png;
    const picture_layout layout = picture->layout;
    png_set_write_fn(png, file, write_bytes, flush_nothing);
    configure(png);
    // On upscaled photographs, searching for longer matches triples the time and gains nothing.
    png_set_compression_strategy(png, Z_RLE);
    png_set_IHDR(png, codec->info, (png_uint_32)picture->width, (png_uint_32)picture->height,
                 number_format_of(layout.type)->bits,
                 (layout.colours == PICTURE_RGB ? PNG_COLOR_MASK_COLOR : 0) |
                     (layout.has_alpha ? PNG_COLOR_MASK_ALPHA : 0),
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (picture->profile)
        png_set_iCCP(png, codec->info, "ICC profile", PNG_COMPRESSION_TYPE_BASE, picture->profile,
                     (png_uint_32)picture->profile_size);
    png_write_info(png, codec->info);
    for (size_t index = 0; index < picture->chunk_count; index++) {
        const picture_chunk *chunk = &picture->chunks[index];
        png_write_chunk(png, (png_const_bytep)chunk->name, chunk->bytes, chunk->size);
    }
    png_set_swap(png);
    for (size_t row = 0; row < (size_t)picture->height; row++)
        png_write_row(png, (png_const_bytep)picture->pixels + row * picture_row_bytes(picture));
    png_write_end(png, NULL);
}

static brazen_status *try_writing(const codec *codec, const picture *picture, text *file) {
    if (setjmp(png_jmpbuf(codec->png)))
        return status_create(BRAZEN_FILE_ERROR, "cannot encode the picture (%s); write a .jpg",
                             codec->fault);
    write_picture(codec, picture, file);
    return file->failed ? status_no_memory() : NULL;
}

static brazen_status *encode(const picture *picture, text *file, const char **loss) {
    codec codec = {0};
    codec.png = png_create_write_struct_2(PNG_LIBPNG_VER_STRING, &codec, fail, warn, &codec,
                                          allocate, release);
    codec.info = png_create_info_struct(codec.png);
    brazen_status *status = codec.info ? try_writing(&codec, picture, file) : status_no_memory();
    if (picture->profile && !png_get_valid(codec.png, codec.info, PNG_INFO_iCCP))
        *loss = picture_unfit_profile;
    png_destroy_write_struct(&codec.png, &codec.info);
    return outcome(&codec, status);
}

const picture_format picture_png = {
    .name = "PNG",
    .signature = "\x89PNG",
    .extensions = {".png"},
    .longest_side = PNG_USER_WIDTH_MAX,
    .holds_alpha = true,
    .holds_16_bits = true,
    .decode = decode,
    .encode = encode,
};
