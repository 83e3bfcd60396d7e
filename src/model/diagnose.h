// Says what a file seems to be, if it is not a whole ONNX model, and what to do about it.
#pragma once

#include "base/os.h"
#include "model/wire.h"

// Succeeds if the file is a well-formed message that has a graph.
brazen_status *diagnose_file(wire_span file);

// Fails if the file is the note that Git LFS leaves in place of a large one.
brazen_status *diagnose_placeholder(wire_span file);

// Always fails.
brazen_status *diagnose_folder(arena *scratch, const char *path);
