// Estimates of how large the channels of values are; see draft.h.
#include <string.h>

#include "llm/draft.h"

float *llm_new_powers(llm_draft *draft, int64_t count) {
    if (!draft->settings->format.searches || llm_failed(draft)) return NULL;
    float *powers = ARENA_NEW(&draft->editor.model->arena, float, (size_t)count);
    draft->editor.failed |= !powers;
    return powers;
}

const float *llm_powers_of(const llm_draft *draft, const char *value) {
    return hash_table_find(&draft->powers, value, strlen(value));
}

const char *llm_set_powers(llm_draft *draft, const char *value, float *powers) {
    if (!powers) return value;
    void **place = hash_table_insert(&draft->powers, value, strlen(value));
    if (place) *place = powers;
    draft->editor.failed |= !place;
    return value;
}
