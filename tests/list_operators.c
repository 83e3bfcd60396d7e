// Prints the operator table, a row a line, for test_operator_page.py.
#include <stdio.h>
#include <string.h>

#include "ops/op.h"

int main(void) {
    for (const op_definition *const *family = op_families; *family; family++)
        for (const op_definition *row = *family; row->name; row++)
            if (!row->domain || strcmp(row->domain, OP_OWN) != 0)
                printf("%s %s %d\n", row->domain ? row->domain : "ai.onnx", row->name,
                       MAX(row->since, 1));
    return 0;
}
