// What is the same on every system, given the rest.
#include <stdlib.h>
#include <string.h>

#include "base/os_stream.h"

bool os_file_holds(const os_mapping *mapping, const void *bytes, size_t size) {
    const size_t offset = (uintptr_t)bytes - (uintptr_t)mapping->bytes;
    return mapping->is_of_file && offset <= mapping->size && size <= mapping->size - offset;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const os_file *)a)->name, ((const os_file *)b)->name);
}

void os_sort_files(os_file *files, size_t count) {
    if (count) qsort(files, count, sizeof *files, compare_names);
}

brazen_status *os_stream_read_rest(os_stream *stream, text *bytes) {
    char block[1 << 16];
    for (size_t count = sizeof block; count == sizeof block && !bytes->failed;) {
        STATUS_TRY(os_stream_read(stream, block, sizeof block, &count));
        text_append_bytes(bytes, block, count);
    }
    STATUS_TRY_MEMORY(text_string(bytes));
    return NULL;
}

bool os_read_line_from(FILE *file, text *line) {
    int byte;
    while ((byte = getc(file)) != EOF && byte != '\n')
        text_append_bytes(line, &(char){(char)byte}, 1);
    return byte != EOF;
}
