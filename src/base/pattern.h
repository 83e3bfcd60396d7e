// Regular expressions and Unicode case, by PCRE2. Few models need either, so the library is loaded
// when one does; every Linux distribution installs it.
#pragma once

#include "base/memory.h"
#include "base/status.h"

// It lives in its arena, and serves one thread at a time.
typedef struct pattern pattern;

// The expression is to match whole strings of UTF-8.
brazen_status *pattern_compile(const char *expression, arena *arena, pattern **compiled);
brazen_status *pattern_match(pattern *compiled, const char *string, bool *matches);

// Maps each character by itself, in no locale. ASCII needs no library.
brazen_status *pattern_change_case(const char *string, bool upper, arena *arena,
                                   const char **changed);
