// JPEG, through libjpeg-turbo. It reports a fault by a long jump, so all that the work changes
// belongs to the function above the one that calls `setjmp`.
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "media/picture.h"

enum { EXIF_MARKER = JPEG_APP0 + 1, PROFILE_MARKER = JPEG_APP0 + 2, QUALITY = 95 };

typedef struct fault_handler {
    struct jpeg_error_mgr manager;
    jmp_buf escape;
    char fault[JMSG_LENGTH_MAX];
} fault_handler;

static void fail(j_common_ptr codec) {
    fault_handler *handler = (fault_handler *)codec->err;
    handler->manager.format_message(codec, handler->fault);
    if (handler->manager.msg_code == JWRN_JPEG_EOF)
        snprintf(handler->fault, sizeof handler->fault, "it is cut short");
    longjmp(handler->escape, 1);
}

// libjpeg paints what it cannot decode grey, and only warns. Its other warnings are about quirks
// that many cameras have.
static void judge_warning(j_common_ptr codec, int level) {
    static const int losses[] = {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE,
                                 JWRN_MUST_RESYNC};
    for (size_t index = 0; level < 0 && index < ARRAY_COUNT(losses); index++)
        if (codec->err->msg_code == losses[index]) fail(codec);
}

static struct jpeg_error_mgr *install(fault_handler *handler) {
    jpeg_std_error(&handler->manager);
    handler->manager.error_exit = fail;
    handler->manager.emit_message = judge_warning;
    return &handler->manager;
}

// --- Reading ---

static jpeg_saved_marker_ptr find_marker(j_decompress_ptr codec, int code, const char *label) {
    const size_t size = strlen(label) + 1;
    for (jpeg_saved_marker_ptr marker = codec->marker_list; marker; marker = marker->next)
        if (marker->marker == code && marker->data_length > size &&
            memcmp(marker->data, label, size) == 0)
            return marker;
    return NULL;
}

static int read_orientation(j_decompress_ptr codec) {
    jpeg_saved_marker_ptr exif = find_marker(codec, EXIF_MARKER, "Exif");
    return exif ? picture_orientation(exif->data, exif->data_length) : 1;
}

static brazen_status *read_profile(j_decompress_ptr codec, arena *arena, picture *picture) {
    JOCTET *profile;
    unsigned size;
    if (!jpeg_read_icc_profile(codec, &profile, &size)) {
        if (find_marker(codec, PROFILE_MARKER, "ICC_PROFILE"))
            picture->loss = picture_unfit_profile;
        return NULL;
    }
    picture->profile = arena_copy(arena, profile, size, 1);
    picture->profile_size = size;
    free(profile);
    return picture->profile ? NULL : status_no_memory();
}

static brazen_status *read_picture(j_decompress_ptr codec, arena *arena, picture *picture) {
    jpeg_save_markers(codec, EXIF_MARKER, UINT16_MAX);
    jpeg_save_markers(codec, PROFILE_MARKER, UINT16_MAX);
    jpeg_read_header(codec, TRUE);
    const picture_colours colours = codec->num_components == 1   ? PICTURE_GREY
                                    : codec->num_components == 4 ? PICTURE_CMYK
                                                                 : PICTURE_RGB;
    if (colours == PICTURE_RGB) codec->out_color_space = JCS_EXT_RGB;
    *picture = (struct picture){{BRAZEN_UINT8, colours},
                                codec->image_width,
                                codec->image_height,
                                .orientation = read_orientation(codec)};
    STATUS_TRY(read_profile(codec, arena, picture));
    STATUS_TRY(picture_allocate(picture, arena));
    jpeg_start_decompress(codec);
    while (codec->output_scanline < codec->output_height) {
        JSAMPROW row =
            (JSAMPROW)picture->pixels + codec->output_scanline * picture_row_bytes(picture);
        jpeg_read_scanlines(codec, &row, 1);
    }
    return NULL;
}

static brazen_status *try_reading(j_decompress_ptr codec, const void *bytes, size_t size,
                                  arena *arena, picture *picture) {
    fault_handler *handler = (fault_handler *)codec->err;
    if (setjmp(handler->escape)) {
        STATUS_TRY_MEMORY(handler->manager.msg_code != JERR_OUT_OF_MEMORY);
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the JPEG picture is damaged (%s); save or copy it again",
                             handler->fault);
    }
    jpeg_create_decompress(codec);
    jpeg_mem_src(codec, bytes, (unsigned long)size);
    return read_picture(codec, arena, picture);
}

static brazen_status *decode(const void *bytes, size_t size, arena *arena, picture *picture) {
    fault_handler handler;
    struct jpeg_decompress_struct codec = {.err = install(&handler)};
    brazen_status *status = try_reading(&codec, bytes, size, arena, picture);
    jpeg_destroy_decompress(&codec);
    return status;
}

// --- Writing ---

typedef struct destination {
    struct jpeg_destination_mgr manager;
    text *file;
    JOCTET bytes[16384];
} destination;

static void start_block(j_compress_ptr codec) {
    destination *target = (destination *)codec->dest;
    target->manager.next_output_byte = target->bytes;
    target->manager.free_in_buffer = sizeof target->bytes;
}

static boolean write_full_block(j_compress_ptr codec) {
    destination *target = (destination *)codec->dest;
    text_append_bytes(target->file, target->bytes, sizeof target->bytes);
    start_block(codec);
    return TRUE;
}

static void write_last_block(j_compress_ptr codec) {
    destination *target = (destination *)codec->dest;
    text_append_bytes(target->file, target->bytes,
                      sizeof target->bytes - target->manager.free_in_buffer);
}

static void write_picture(j_compress_ptr codec, const picture *picture) {
    codec->image_width = (JDIMENSION)picture->width;
    codec->image_height = (JDIMENSION)picture->height;
    codec->input_components = picture_channel_count(picture->layout);
    codec->in_color_space = picture->layout.colours == PICTURE_GREY ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(codec);
    jpeg_set_quality(codec, QUALITY, TRUE);
    // Halving the chroma, as is the default, would undo the upscaling of the colours.
    codec->comp_info[0].h_samp_factor = codec->comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(codec, TRUE);
    if (picture->profile)
        jpeg_write_icc_profile(codec, picture->profile, (unsigned)picture->profile_size);
    while (codec->next_scanline < codec->image_height) {
        JSAMPROW row =
            (JSAMPROW)picture->pixels + codec->next_scanline * picture_row_bytes(picture);
        jpeg_write_scanlines(codec, &row, 1);
    }
    jpeg_finish_compress(codec);
}

static brazen_status *try_writing(j_compress_ptr codec, const picture *picture,
                                  destination *target) {
    fault_handler *handler = (fault_handler *)codec->err;
    if (setjmp(handler->escape)) {
        STATUS_TRY_MEMORY(handler->manager.msg_code != JERR_OUT_OF_MEMORY);
        return status_create(BRAZEN_FILE_ERROR, "cannot encode the picture (%s); write a .png",
                             handler->fault);
    }
    jpeg_create_compress(codec);
    codec->dest = &target->manager;
    write_picture(codec, picture);
    return target->file->failed ? status_no_memory() : NULL;
}

static brazen_status *encode(const picture *picture, text *file, const char **loss) {
    if (picture_needs_chunks(picture))
        *loss = "JPEG cannot hold the picture's gamma or colour space, so the colours will look "
                "different; write a .png";
    fault_handler handler;
    struct jpeg_compress_struct codec = {.err = install(&handler)};
    destination target = {{NULL, 0, start_block, write_full_block, write_last_block}, file};
    brazen_status *status = try_writing(&codec, picture, &target);
    jpeg_destroy_compress(&codec);
    return status;
}

const picture_format picture_jpeg = {
    .name = "JPEG",
    .signature = "\xFF\xD8\xFF",
    .extensions = {".jpg", ".jpeg"},
    .longest_side = JPEG_MAX_DIMENSION,
    .decode = decode,
    .encode = encode,
};
