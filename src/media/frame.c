#include "media/frame.h"

#include <string.h>

enum { FIRST_HD_HEIGHT = 720, LONGEST_SIDE = 1 << 16, LARGEST_SHIFT = 1 };

// The first name of a matrix is ffmpeg's.
static const struct matrix_row {
    const char *name;
    frame_matrix matrix;
    double red, blue;
} matrices[] = {
    {"bt709", FRAME_BT709, 0.2126, 0.0722},
    {"fcc", FRAME_FCC, 0.30, 0.11},
    {"bt470bg", FRAME_BT470BG, 0.299, 0.114},
    {"smpte170m", FRAME_BT601, 0.299, 0.114},
    {"bt601", FRAME_BT601, 0.299, 0.114},
    {"smpte240m", FRAME_SMPTE240M, 0.212, 0.087},
    {"bt2020nc", FRAME_BT2020, 0.2627, 0.0593},
    {"bt2020", FRAME_BT2020, 0.2627, 0.0593},
    {NULL, FRAME_MATRIX_UNKNOWN},
};

static const char *const sitings[] = {[FRAME_LEFT] = "left",
                                      [FRAME_CENTRE] = "center",
                                      [FRAME_TOP_LEFT] = "topleft",
                                      [FRAME_TOP] = "top"};

raster frame_raster(const frame_format *format) {
    return (raster){format->width,
                    format->height,
                    format->type,
                    format->family == FRAME_YUV ? 2 : 1,
                    {{format->family == FRAME_RGB ? 3 : 1},
                     {2, .x_shift = format->x_shift, .y_shift = format->y_shift}}};
}

size_t frame_bytes(const frame_format *format) {
    const raster raster = frame_raster(format);
    return raster_bytes(&raster);
}

frame_matrix frame_usual_matrix(int64_t height) {
    return height < FIRST_HD_HEIGHT ? FRAME_BT601 : FRAME_BT709;
}

static const struct matrix_row *row_of(frame_matrix matrix) {
    const struct matrix_row *row = matrices;
    while (row->name && row->matrix != matrix) row++;
    return row;
}

frame_matrix frame_matrix_named(const char *name) {
    const struct matrix_row *row = matrices;
    while (row->name && strcmp(row->name, name) != 0) row++;
    return row->matrix;
}

const char *frame_matrix_name(frame_matrix matrix) { return row_of(matrix)->name; }

void frame_matrix_weights(frame_matrix matrix, double *red, double *blue) {
    *red = row_of(matrix)->red;
    *blue = row_of(matrix)->blue;
}

bool frame_siting_named(const char *name, frame_siting *siting) {
    for (size_t index = 0; index < ARRAY_COUNT(sitings); index++) {
        if (strcmp(name, sitings[index]) != 0) continue;
        *siting = (frame_siting)index;
        return true;
    }
    return false;
}

const char *frame_siting_name(frame_siting siting) {
    return (size_t)siting < ARRAY_COUNT(sitings) ? sitings[siting] : NULL;
}

static bool has_known_samples(const frame_format *format) {
    if (format->type == BRAZEN_UINT8) return format->bits == 8;
    if (format->type == BRAZEN_UINT16) return format->bits > 8 && format->bits <= 16;
    return format->type == BRAZEN_FLOAT16 || format->type == BRAZEN_FLOAT32;
}

brazen_status *frame_check_format(const frame_format *format) {
    if (MIN(format->width, format->height) < 1 || MAX(format->width, format->height) > LONGEST_SIDE)
        return status_create(BRAZEN_UNSUPPORTED,
                             "a frame has %" PRId64 "x%" PRId64 " pixels; keep each side from 1 "
                             "to %d",
                             format->width, format->height, LONGEST_SIDE);
    if (!has_known_samples(format))
        return status_create(BRAZEN_UNSUPPORTED,
                             "the samples have %d bits; convert them to 8 to 16, or to floats",
                             format->bits);
    if (format->matrix && !frame_matrix_name(format->matrix))
        return status_create(BRAZEN_UNSUPPORTED,
                             "matrix %d is not supported; convert to BT.601, BT.709 or BT.2020",
                             (int)format->matrix);
    if (format->family != FRAME_YUV) return NULL;
    if (MAX(format->x_shift, format->y_shift) > LARGEST_SHIFT)
        return status_create(BRAZEN_UNSUPPORTED, "the chroma is subsampled by more than 2; convert "
                                                 "it to 4:2:0, 4:2:2 or 4:4:4");
    if (!frame_siting_name(format->siting))
        return status_create(BRAZEN_UNSUPPORTED,
                             "chroma siting %d is not supported; move it to the left or the centre",
                             (int)format->siting);
    return NULL;
}
