// Small steps that the rewrites for pictures and for frames share.
#pragma once

#include "model/edit.h"

// The axes of planes, which are what a model works on: float32 from 0 to 1.
enum { BATCH, CHANNELS, HEIGHT, WIDTH, AXES };

const char *nodes_times(model_editor *editor, const char *x, double factor);
const char *nodes_plus(model_editor *editor, const char *x, double term);
const char *nodes_clip(model_editor *editor, const char *x, double least, double most);
const char *nodes_channels(model_editor *editor, const char *planes, int first, int count);

// The height and the width.
const char *nodes_size(model_editor *editor, const char *planes);

// Has the latest node, a Resize, use the Catmull-Rom filter that picture editors call bicubic.
void nodes_choose_bicubic(model_editor *editor);

// To the size of `other`. It looks so many pixels to each side.
enum { NODES_RESIZE_REACH = 2 };
const char *nodes_resize(model_editor *editor, const char *planes, const char *other);
