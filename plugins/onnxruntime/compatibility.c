// The line reads "brazen;engine=1;bundle=1;version=0.1.0;kernels=sm_86,sm_90".
#include "compatibility.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "engine/bundle.h"
#include "engine/file.h"

static const char compatibility_prefix[] = "brazen;";

static bool compatibility_has_kernels(const file_contents *contents, int architecture) {
    for (size_t index = 0; index < contents->part_count; index++) {
        const file_row *row = &contents->parts[index].row;
        if (row->kind == FILE_KERNELS && row->architecture == (uint32_t)architecture) return true;
    }
    return false;
}

brazen_status *compatibility_add_engine(compatibility *compatibility, os_mapping engine,
                                        arena *arena) {
    file_contents contents;
    STATUS_TRY(file_read_table(engine, arena, &contents));
    for (size_t index = 0; !compatibility->has_engines && index < contents.part_count; index++) {
        if (contents.parts[index].row.kind != FILE_KERNELS) continue;
        int *added = ARENA_APPEND(arena, compatibility->architectures, compatibility->count);
        STATUS_TRY_MEMORY(added);
        *added = (int)contents.parts[index].row.architecture;
    }
    compatibility->has_engines = true;
    size_t kept = 0;
    for (size_t index = 0; index < compatibility->count; index++)
        if (compatibility_has_kernels(&contents, compatibility->architectures[index]))
            compatibility->architectures[kept++] = compatibility->architectures[index];
    compatibility->count = kept;
    return NULL;
}

const char *compatibility_architectures(const compatibility *compatibility, arena *arena) {
    text list = {.arena = arena};
    for (size_t index = 0; index < compatibility->count; index++)
        text_print(&list, "%ssm_%d", index ? "," : "", compatibility->architectures[index]);
    return text_string(&list);
}

const char *compatibility_line(const compatibility *compatibility, arena *arena) {
    const char *architectures = compatibility_architectures(compatibility, arena);
    if (!architectures) return NULL;
    return arena_print(arena, "%sengine=%d;bundle=%d;version=%s;kernels=%s", compatibility_prefix,
                       FILE_VERSION, BUNDLE_VERSION, brazen_version(), architectures);
}

// What follows `key`, which reads ";name=", or "" if the line lacks it.
static const char *compatibility_field(const char *line, const char *key) {
    const char *found = strstr(line, key);
    return found ? found + strlen(key) : "";
}

static bool compatibility_lists(const char *field, const char *item) {
    for (;; field++) {
        const size_t length = strcspn(field, ",;");
        if (length == strlen(item) && memcmp(field, item, length) == 0) return true;
        field += length;
        if (*field != ',') return false;
    }
}

static bool compatibility_can_read(const char *field, long newest) {
    const long version = strtol(field, NULL, 10);
    return version >= 1 && version <= newest;
}

// A context runs on any device, but it compiles first unless it has this release's kernels for it.
OrtCompiledModelCompatibility compatibility_judge(const char *line, int architecture) {
    if (!text_after(line, compatibility_prefix))
        return OrtCompiledModelCompatibility_EP_NOT_APPLICABLE;
    if (!compatibility_can_read(compatibility_field(line, ";engine="), FILE_VERSION) ||
        !compatibility_can_read(compatibility_field(line, ";bundle="), BUNDLE_VERSION))
        return OrtCompiledModelCompatibility_EP_UNSUPPORTED;
    char name[16];
    snprintf(name, sizeof name, "sm_%d", architecture);
    const bool has_kernels =
        compatibility_lists(compatibility_field(line, ";version="), brazen_version()) &&
        compatibility_lists(compatibility_field(line, ";kernels="), name);
    return has_kernels || architecture == 0
               ? OrtCompiledModelCompatibility_EP_SUPPORTED_OPTIMAL
               : OrtCompiledModelCompatibility_EP_SUPPORTED_PREFER_RECOMPILATION;
}
