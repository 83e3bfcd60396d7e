// The types and shapes that ONNX Runtime knows of a value.

#include "base/number.h"
#include "import.h"

static brazen_status *import_shape(arena *arena, const OrtTensorTypeAndShapeInfo *info,
                                   brazen_port *port) {
    size_t rank;
    ORT_TRY(GetDimensionsCount, info, &rank);
    if (rank > MODEL_MAX_RANK) port->type = IMPORT_FOREIGN;
    int64_t *shape = ARENA_NEW(arena, int64_t, rank);
    const char **names = ARENA_NEW(arena, const char *, rank);
    STATUS_TRY_MEMORY(shape && names);
    ORT_TRY(GetDimensions, info, shape, rank);
    ORT_TRY(GetSymbolicDimensions, info, names, rank);
    for (size_t axis = 0; axis < rank; axis++) {
        shape[axis] = MAX(shape[axis], -1);
        STATUS_TRY_MEMORY(names[axis] = arena_copy_string(arena, names[axis] ? names[axis] : ""));
    }
    port->rank = (int32_t)rank;
    port->shape = shape;
    port->dimensions = names;
    return NULL;
}

static brazen_status *import_tensor_type(arena *arena, const OrtTypeInfo *type, brazen_port *port) {
    const OrtTensorTypeAndShapeInfo *info;
    ONNXTensorElementDataType element;
    ORT_TRY(CastTypeInfoToTensorInfo, type, &info);
    ORT_TRY(GetTensorElementType, info, &element);
    port->type = ort_our_type(element);
    if (port->type != BRAZEN_UNDEFINED && number_format_of(port->type)->class == NUMBER_INVALID)
        port->type = IMPORT_FOREIGN;
    return ort->TensorTypeAndShape_HasShape(info) ? import_shape(arena, info, port) : NULL;
}

static brazen_status *import_content_type(const OrtTypeInfo *type, ONNXType kind,
                                          OrtTypeInfo **content) {
    if (kind == ONNX_TYPE_SEQUENCE) {
        const OrtSequenceTypeInfo *sequence;
        ORT_TRY(CastTypeInfoToSequenceTypeInfo, type, &sequence);
        return ORT_CALL(GetSequenceElementType, sequence, content);
    }
    const OrtOptionalTypeInfo *optional;
    ORT_TRY(CastTypeInfoToOptionalTypeInfo, type, &optional);
    return ORT_CALL(GetOptionalContainedTypeInfo, optional, content);
}

// An optional may hold a sequence, and nothing else nests.
static brazen_status *import_type(arena *arena, const OrtTypeInfo *type, brazen_port *port) {
    ONNXType kind;
    ORT_TRY(GetOnnxTypeFromTypeInfo, type, &kind);
    if (kind == ONNX_TYPE_UNKNOWN) return NULL;
    if (kind == ONNX_TYPE_TENSOR) return import_tensor_type(arena, type, port);
    const int32_t flag = kind == ONNX_TYPE_SEQUENCE   ? BRAZEN_PORT_SEQUENCE
                         : kind == ONNX_TYPE_OPTIONAL ? BRAZEN_PORT_OPTIONAL
                                                      : 0;
    if (!flag || port->flags & (flag | BRAZEN_PORT_SEQUENCE)) {
        port->type = IMPORT_FOREIGN;
        return NULL;
    }
    port->flags |= flag;
    OrtTypeInfo *content;
    STATUS_TRY(import_content_type(type, kind, &content));
    brazen_status *status = import_type(arena, content, port);
    ort->ReleaseTypeInfo(content);
    return status;
}

brazen_status *import_port(arena *arena, const OrtValueInfo *value, brazen_port *port) {
    *port = (brazen_port){.name = "", .rank = -1};
    if (!value) return NULL;
    const char *name;
    ORT_TRY(GetValueInfoName, value, &name);
    STATUS_TRY_MEMORY(port->name = arena_copy_string(arena, name));
    // It fails for a value whose type was neither declared nor inferred.
    const OrtTypeInfo *type = NULL;
    ort->ReleaseStatus(ort->GetValueInfoTypeInfo(value, &type));
    return type ? import_type(arena, type, port) : NULL;
}
