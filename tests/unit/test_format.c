#include <limits.h>
#include <stdio.h>

#include "base/format.h"
#include "base/text.h"
#include "harness.h"

// Into buffers of every size, so that each piece is cut somewhere.
#define CHECK_AS_LIBC(...)                                                                         \
    for (size_t size = 0; size < 100; size++) {                                                    \
        char ours[100] = {0}, libcs[100] = {0};                                                    \
        CHECK(format_into(ours, size, __VA_ARGS__) == snprintf(libcs, size, __VA_ARGS__));         \
        CHECK_STRING(ours, libcs);                                                                 \
    }

TEST(formatting_agrees_with_libc){
    CHECK_AS_LIBC("v%d[%s] = %u%s;", INT_MIN, "lane", UINT_MAX, "")
        CHECK_AS_LIBC("%" PRId64 " %" PRIx64 " %zu %d", INT64_MIN, UINT64_MAX, SIZE_MAX, 0)
            CHECK_AS_LIBC("%s is %5.2f%% of %03d", "this", 12.5, 7)}

TEST(printed_text_grows_past_its_capacity) {
    text text = {.arena = scratch};
    char expected[4000];
    for (int number = 0, length = 0; number < 1000; number++) {
        text_print(&text, "%d,", number);
        length += snprintf(expected + length, sizeof expected - (size_t)length, "%d,", number);
        CHECK_STRING(text_string(&text), expected);
    }
}
