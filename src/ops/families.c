// Looks operators up.
#include "ops/families.h"

#include <string.h>

#define OP_LIST_FAMILY(name) op_##name##_family,
const op_definition *const op_families[] = {OP_FAMILIES(OP_LIST_FAMILY) NULL};

const op_definition *op_find(const char *domain, const char *type, int opset) {
    const op_definition *found = NULL;
    for (const op_definition *const *family = op_families; *family; family++)
        for (const op_definition *row = *family; row->name; row++) {
            if (row->name[0] != type[0] || strcmp(row->name, type) != 0) continue;
            if (strcmp(row->domain ? row->domain : "", domain) != 0) continue;
            if (row->since <= opset && (!found || row->since > found->since)) found = row;
        }
    return found;
}

bool op_is_supported(const char *domain, const char *type, int opset) {
    return op_find(domain, type, opset) != NULL;
}
