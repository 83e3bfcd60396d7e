// Mutates one field of a message, and mends the sizes of all that hold it. A mutation of plain
// bytes seldom leaves a message whole.
#pragma once

#include "model/wire.h"

// Changes, drops or repeats a field; or, given a donor, grafts one of its fields in.
void mutate_protobuf(wire_span message, wire_span donor, uint64_t *dice, text *result);
