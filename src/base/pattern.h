// Regular expressions and Unicode case, by PCRE2. Few models need either, so the library is loaded
// when one does; every Linux distribution installs it.
#pragma once

#include "base/memory.h"
#include "base/span.h"
#include "base/status.h"

// It lives in its arena, and serves one thread at a time.
typedef struct pattern pattern;

// The expression is to match whole strings of UTF-8.
brazen_status *pattern_compile(const char *expression, arena *arena, pattern **compiled);
brazen_status *pattern_match(pattern *compiled, const char *string, bool *matches);

// For `pattern_find`. Classes such as \w take in all of Unicode, and ^ and $ match at each line.
brazen_status *pattern_compile_search(const char *expression, arena *arena, pattern **compiled);

// Gives the first match at or after `from`, or null bytes. The subject must be valid UTF-8.
brazen_status *pattern_find(pattern *compiled, span subject, size_t from, span *found);

// Maps each character by itself, in no locale. ASCII needs no library.
brazen_status *pattern_change_case(const char *string, bool upper, arena *arena,
                                   const char **changed);
