// An input is a .npy file or ONNX's TensorProto, as `brazen run` takes them.
#include "base/number.h"
#include "fuzz.h"
#include "media/npy.h"
#include "model/model.h"

static size_t size_of(const brazen_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return number_packed_size(tensor->type, count);
}

// Saving what was read, and reading that, gives the same again.
static void check_round_trip(const brazen_tensor *tensor, arena *arena) {
    fuzz_touch(tensor->data, size_of(tensor));
    const void *bytes;
    size_t size;
    brazen_tensor again;
    if (!fuzz_must_succeed(npy_encode(tensor, arena, &bytes, &size)) ||
        !fuzz_must_succeed(npy_decode(bytes, size, tensor->type, arena, &again)))
        return;
    FUZZ_CHECK(again.type == tensor->type && again.rank == tensor->rank);
    for (int axis = 0; axis < again.rank; axis++)
        FUZZ_CHECK(again.shape[axis] == tensor->shape[axis]);
    const number_format *format = number_format_of(again.type);
    if (format->bits >= 8 && (format->class == NUMBER_SIGNED || format->class == NUMBER_UNSIGNED))
        FUZZ_CHECK(size_of(&again) == 0 || memcmp(again.data, tensor->data, size_of(&again)) == 0);
}

static bool read_tensor(span file, arena *arena, brazen_tensor *tensor) {
    if (npy_recognizes(file.bytes, file.size)) {
        // The minor version means nothing, so it can stand for the type that a model wants.
        const brazen_type wanted = file.size > 7 ? (uint8_t)file.bytes[7] % (BRAZEN_INT2 + 1) : 0;
        return fuzz_succeeds(npy_decode(file.bytes, file.size, wanted, arena, tensor));
    }
    model_tensor proto;
    if (!fuzz_succeeds(model_read_tensor(file.bytes, file.size, arena, &proto))) return false;
    *tensor =
        (brazen_tensor){(void *)proto.data, BRAZEN_HOST, proto.type, proto.rank, proto.extents};
    return true;
}

void fuzz_one(span input, arena *scratch) {
    (void)scratch;
    arena arena = {fuzz_allocator};
    brazen_tensor tensor;
    if (read_tensor(input, &arena, &tensor)) check_round_trip(&tensor, &arena);
    arena_release(&arena);
}
