// Nodes that convert between the planes of frames and RGB or luma: range, matrix and chroma.
#pragma once

#include "media/frame.h"
#include "media/nodes.h"

typedef struct colours_matrix {
    double rows[3][3];
} colours_matrix;

// Up to three components at full size, in one or two tensors, and how to make RGB of them. Changes
// of matrix are multiplied together here, so the nodes apply only one.
typedef struct colours {
    const char *parts[2]; // the second, if any, is chroma
    int first_count;      // the channels of the first
    colours_matrix to_rgb;
} colours;

colours colours_of_rgb(const char *planes);

// Without chroma, it is grey.
colours colours_of_yuv(const char *luma, const char *chroma, frame_matrix matrix);

// `layers` are those of the format's raster.
colours colours_decode(model_editor *editor, const frame_format *format, const char *const *layers);
void colours_encode(model_editor *editor, colours colours, const frame_format *format,
                    const char **layers);

const char *colours_rgb(model_editor *editor, colours colours);
const char *colours_luma(model_editor *editor, colours colours, frame_matrix matrix);
const char *colours_chroma(model_editor *editor, colours colours, frame_matrix matrix);

// Clamps a model's RGB and rounds it to 16 bits, which is then all that its last kernel stores.
colours colours_of_rgb_in_16_bits(model_editor *editor, const char *planes);

// How many pixels the chroma filters look to each side, when decoding and encoding.
enum { COLOURS_DECODING_REACH = 4, COLOURS_ENCODING_REACH = 4 };
