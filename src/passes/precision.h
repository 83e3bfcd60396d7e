// The types in which values are stored, and in which products read them. Precision is a property of
// storage alone: kernels compute the same either way.
#pragma once

#include "passes/placement.h"

// What a value of this type is stored as, if only products read it.
brazen_type precision_narrow_type(const scheduler *scheduler, brazen_type type);

// What a value is stored as in a row-major scratch buffer that anything may read.
brazen_type precision_plain_type(const scheduler *scheduler, const graph_value *value);

// The type in which a product reads its operands.
brazen_type precision_operand_type(const scheduler *scheduler, const graph_value *product);

// What it may round them to: that type, or bfloat16 on a target that stores float32 regardless.
brazen_type precision_rounding_type(const scheduler *scheduler, const graph_value *product);

// Whether a product of float32 operands may round them to 11 bits.
bool precision_allows_tf32(const scheduler *scheduler, const graph_value *product);

// Whether the user has pinned a value's node to float32.
bool precision_is_pinned(const scheduler *scheduler, const graph_value *value);
