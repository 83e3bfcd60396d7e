// Floats as text. The C library writes and reads the decimal mark of the application's locale;
// these have a point in every locale. Both return null if memory ran out.
#pragma once

#include "base/memory.h"

// As "%.*g".
const char *decimal_print(arena *arena, int digits, double number);

// As `strtod`. Returns what follows the number, which is `digits` itself if there is none.
const char *decimal_read(arena *arena, const char *digits, double *number);
