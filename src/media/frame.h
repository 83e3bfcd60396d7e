// Frames of video, and what their samples mean.
#pragma once

#include "media/raster.h"

typedef enum frame_family { FRAME_YUV, FRAME_GREY, FRAME_RGB } frame_family;

// Numbered as in H.273, and so as VapourSynth's `_Matrix`.
typedef enum frame_matrix {
    FRAME_MATRIX_UNKNOWN = 0,
    FRAME_BT709 = 1,
    FRAME_FCC = 4,
    FRAME_BT470BG = 5, // the same weights as FRAME_BT601
    FRAME_BT601 = 6,
    FRAME_SMPTE240M = 7,
    FRAME_BT2020 = 9,
} frame_matrix;

// Where a chroma sample lies among its luma samples. Numbered as VapourSynth's `_ChromaLocation`.
typedef enum frame_siting { FRAME_LEFT, FRAME_CENTRE, FRAME_TOP_LEFT, FRAME_TOP } frame_siting;

// A frame is its planes, one after the other, without padding. Chroma sizes round up.
typedef struct frame_format {
    int64_t width, height;
    frame_family family;
    brazen_type type;     // uint8, uint16, float16 or float32; floats span 0..1, their chroma ±0.5
    int bits;             // of an integer sample, from 8 to 16
    int x_shift, y_shift; // of YUV's chroma: 1 and 1 for 4:2:0, 1 and 0 for 4:2:2
    bool full_range;      // of integer samples
    frame_matrix matrix;
    frame_siting siting;
} frame_format;

raster frame_raster(const frame_format *format);
size_t frame_bytes(const frame_format *format);

// What users expect of a frame without a tag: BT.601 below 720 lines, and BT.709 from there.
frame_matrix frame_usual_matrix(int64_t height);

// By ffmpeg's names, and "bt601" and "bt2020". Other matrices and names are unknown, or null.
frame_matrix frame_matrix_named(const char *name);
const char *frame_matrix_name(frame_matrix matrix);
bool frame_siting_named(const char *name, frame_siting *siting);
const char *frame_siting_name(frame_siting siting);

// The shares of red and blue in luma.
void frame_matrix_weights(frame_matrix matrix, double *red, double *blue);

// Fails, with the reason, unless frames of this format can be converted.
brazen_status *frame_check_format(const frame_format *format);
