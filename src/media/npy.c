// A file is the magic, a version, the header's length, a Python dictionary that gives `descr`,
// `fortran_order` and `shape`, and then the elements.
#include "media/npy.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "base/utf8.h"
#include "model/model.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, LENGTH_OFFSET = MAGIC_BYTES + 2, HEADER_ALIGNMENT = 64 };

static const struct {
    char kind;
    brazen_type type;
} numeric_types[] = {
    {'b', BRAZEN_BOOL},  {'f', BRAZEN_FLOAT16}, {'f', BRAZEN_FLOAT32}, {'f', BRAZEN_FLOAT64},
    {'i', BRAZEN_INT8},  {'i', BRAZEN_INT16},   {'i', BRAZEN_INT32},   {'i', BRAZEN_INT64},
    {'u', BRAZEN_UINT8}, {'u', BRAZEN_UINT16},  {'u', BRAZEN_UINT32},  {'u', BRAZEN_UINT64},
};

// NumPy's letter for a numeric type, or 0 if it lacks the type.
static char kind_of(brazen_type type) {
    for (size_t index = 0; index < ARRAY_COUNT(numeric_types); index++)
        if (numeric_types[index].type == type) return numeric_types[index].kind;
    return 0;
}

// The type that stands for `type` in a file.
static brazen_type stored_type(brazen_type type) {
    if (kind_of(type)) return type;
    switch (number_format_of(type)->class) {
    case NUMBER_FLOAT: return BRAZEN_FLOAT32;
    case NUMBER_SIGNED: return BRAZEN_INT8;
    case NUMBER_UNSIGNED: return BRAZEN_UINT8;
    default: return type;
    }
}

// --- Reading ---

typedef struct npy_header {
    brazen_type type;
    char kind;
    bool big_endian, fortran_order;
    size_t item_bytes, count;
    int rank;
    int64_t extents[MODEL_MAX_RANK];
} npy_header;

bool npy_recognizes(const void *bytes, size_t size) {
    return size >= MAGIC_BYTES && memcmp(bytes, magic, MAGIC_BYTES) == 0;
}

// The text of a key's value and all after it; "" if there is no such key.
static const char *value_of(const char *dictionary, const char *key) {
    const char *found = strstr(dictionary, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

static bool parse_type(const char *value, npy_header *header) {
    if (strlen(value) < 4 || !strchr("'\"", value[0]) || !strchr("<>|=", value[1])) return false;
    header->big_endian = value[1] == '>';
    header->kind = value[2];
    const unsigned long long length = strtoull(value + 3, NULL, 10);
    if (length == 0 || length > INT32_MAX / 4) return false;
    header->item_bytes = header->kind == 'U' ? length * 4 : length;
    if (header->kind == 'U' || header->kind == 'S') header->type = BRAZEN_STRING;
    for (size_t index = 0; index < ARRAY_COUNT(numeric_types); index++)
        if (numeric_types[index].kind == header->kind &&
            number_bytes(numeric_types[index].type) == length)
            header->type = numeric_types[index].type;
    return header->type != BRAZEN_UNDEFINED;
}

static bool parse_shape(const char *value, npy_header *header) {
    if (*value++ != '(') return false;
    header->count = 1;
    while (header->rank < MODEL_MAX_RANK && isdigit((unsigned char)*value)) {
        char *end;
        const int64_t extent = header->extents[header->rank++] = strtoll(value, &end, 10);
        if (__builtin_mul_overflow(header->count, extent, &header->count)) return false;
        value = end + strspn(end, "L, "); // Python 2 wrote an L after long integers
    }
    return *value == ')';
}

static brazen_status *cut_short(void) {
    return status_create(BRAZEN_INVALID_ARGUMENT, "the array is cut short; save or copy it again");
}

static brazen_status *read_header(const uint8_t *bytes, size_t size, arena *arena,
                                  npy_header *header, const uint8_t **elements) {
    if (size < LENGTH_OFFSET + 4) return cut_short();
    const int version = bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return status_create(BRAZEN_UNSUPPORTED,
                             "version %d of .npy is unknown; save the array as version 1 to 3",
                             version);
    const size_t start = LENGTH_OFFSET + (version == 1 ? 2 : 4);
    size_t length = 0;
    for (size_t index = start; index-- > LENGTH_OFFSET;) length = length << 8 | bytes[index];
    if (length > size - start) return cut_short();

    const char *dictionary = arena_copy_text(arena, (const char *)bytes + start, length);
    STATUS_TRY_MEMORY(dictionary);
    if (!parse_type(value_of(dictionary, "descr"), header))
        return status_create(BRAZEN_UNSUPPORTED,
                             "the array holds neither plain real numbers nor strings; convert it "
                             "with astype, to float32 for example");
    if (!parse_shape(value_of(dictionary, "shape"), header))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the array's shape is damaged or has over %d axes; save it again",
                             MODEL_MAX_RANK);
    header->fortran_order = value_of(dictionary, "fortran_order")[0] == 'T';
    *elements = bytes + start + length;
    return header->count > (size - start - length) / header->item_bytes ? cut_short() : NULL;
}

// The position in Fortran order of the element at `index` in row-major order.
static size_t fortran_position(const npy_header *header, size_t index) {
    size_t position = 0;
    for (int axis = header->rank - 1; axis >= 0; axis--) {
        const size_t extent = (size_t)header->extents[axis];
        position = position * extent + index % extent;
        index /= extent;
    }
    return position;
}

// A copy that is row-major and little-endian.
static uint8_t *normalized(const npy_header *header, const uint8_t *elements, arena *arena) {
    const size_t item = header->item_bytes;
    if (!header->fortran_order && !header->big_endian)
        return arena_copy(arena, elements, header->count, item);
    const size_t word = header->kind == 'U' ? 4 : header->kind == 'S' ? 1 : item;
    const size_t swap = header->big_endian ? word - 1 : 0;
    uint8_t *copy = arena_allocate(arena, header->count, item);
    for (size_t index = 0; copy && index < header->count; index++) {
        const size_t position = header->fortran_order ? fortran_position(header, index) : index;
        for (size_t byte = 0; byte < item; byte++)
            copy[index * item + byte] = elements[position * item + (byte ^ swap)];
    }
    return copy;
}

static char *decode_string(const npy_header *header, const void *item, arena *arena) {
    if (header->kind == 'S') return arena_copy_text(arena, item, header->item_bytes);
    char *string = arena_allocate(arena, header->item_bytes + 1, 1), *end = string;
    for (size_t index = 0; string && index < header->item_bytes / 4; index++)
        end += utf8_encode(((const uint32_t *)item)[index], end);
    return string;
}

static void *decode_strings(const npy_header *header, const uint8_t *items, arena *arena) {
    char **strings = ARENA_NEW(arena, char *, header->count);
    for (size_t index = 0; strings && index < header->count; index++) {
        strings[index] = decode_string(header, items + index * header->item_bytes, arena);
        if (!strings[index]) return NULL;
    }
    return strings;
}

static void *narrowed(brazen_type type, const void *wide, size_t count, arena *arena) {
    const size_t bits = (size_t)number_format_of(type)->bits;
    uint8_t *data = arena_allocate(arena, count, number_bytes(type));
    if (!data) return NULL;
    number_convert(type, data, stored_type(type), wide, count);
    for (size_t index = 0; bits < 8 && index < count; index++) {
        const unsigned code = data[index] & ((1u << bits) - 1);
        data[index] = 0;
        data[index * bits / 8] |= (uint8_t)(code << index * bits % 8);
    }
    return data;
}

brazen_status *npy_decode(const void *bytes, size_t size, brazen_type wanted, arena *arena,
                          brazen_tensor *tensor) {
    npy_header header = {0};
    const uint8_t *elements = NULL;
    STATUS_TRY(read_header(bytes, size, arena, &header, &elements));
    void *data = normalized(&header, elements, arena);
    STATUS_TRY_MEMORY(data);
    const bool narrows = wanted != header.type && stored_type(wanted) == header.type;
    if (narrows) data = narrowed(wanted, data, header.count, arena);
    if (header.type == BRAZEN_STRING) data = decode_strings(&header, data, arena);
    const int64_t *shape = arena_copy(arena, header.extents, MODEL_MAX_RANK, sizeof *shape);
    STATUS_TRY_MEMORY(data && shape);
    *tensor =
        (brazen_tensor){data, BRAZEN_HOST, narrows ? wanted : header.type, header.rank, shape};
    return NULL;
}

// --- Writing ---

// Writes the string's code points, if `points` is not null, and returns their number.
static size_t encode_string(const char *string, uint32_t *points) {
    size_t length = 0;
    for (; *string; length++) {
        const int32_t point = utf8_next(&string);
        if (points) points[length] = point == UTF8_BROKEN ? UTF8_REPLACEMENT : (uint32_t)point;
    }
    return length;
}

static size_t longest_string(const char *const *strings, size_t count) {
    size_t longest = 1;
    for (size_t index = 0; index < count; index++) {
        const size_t length = encode_string(strings[index], NULL);
        longest = MAX(longest, length);
    }
    return longest;
}

static void encode_numbers(const brazen_tensor *tensor, size_t count, uint8_t *target) {
    const number_format *format = number_format_of(tensor->type);
    const brazen_type stored = stored_type(tensor->type);
    const size_t bits = (size_t)format->bits;
    if (bits >= 8 || format->class == NUMBER_BOOL) {
        number_convert(stored, target, tensor->type, tensor->data, count);
        return;
    }
    const unsigned sign = format->class == NUMBER_SIGNED ? 1u << (bits - 1) : 0;
    for (size_t index = 0; index < count; index++) {
        const unsigned byte = ((const uint8_t *)tensor->data)[index * bits / 8];
        const unsigned code = byte >> index * bits % 8 & ((1u << bits) - 1);
        const uint8_t element = (uint8_t)((code ^ sign) - sign);
        number_convert(stored, target + index * number_bytes(stored), tensor->type, &element, 1);
    }
}

static void write_header(const brazen_tensor *tensor, char kind, size_t length, text *header) {
    enum { START = LENGTH_OFFSET + 2 };
    text_append(header, magic);
    text_append_bytes(header, (uint8_t[]){1, 0, 0, 0}, 4);
    text_print(header, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (", kind, length);
    for (int axis = 0; axis < tensor->rank; axis++)
        text_print(header, "%" PRId64 ", ", tensor->shape[axis]);
    text_append(header, ")}");
    text_print(header, "%*s", (int)(HEADER_ALIGNMENT - header->length % HEADER_ALIGNMENT), "\n");
    if (header->failed) return;
    header->characters[LENGTH_OFFSET] = (char)(header->length - START);
    header->characters[LENGTH_OFFSET + 1] = (char)((header->length - START) >> 8);
}

brazen_status *npy_encode(const brazen_tensor *tensor, arena *arena, const void **bytes,
                          size_t *size) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
    const brazen_type stored = stored_type(tensor->type);
    const bool is_text = stored == BRAZEN_STRING;
    const char *const *strings = tensor->data;
    const size_t length = is_text ? longest_string(strings, count) : number_bytes(stored);

    text header = {.arena = arena};
    write_header(tensor, is_text ? 'U' : kind_of(stored), length, &header);
    *size = header.length + count * length * (is_text ? sizeof(uint32_t) : 1);
    uint8_t *file = arena_allocate(arena, *size, 1);
    STATUS_TRY_MEMORY(file && text_string(&header));
    memcpy(file, header.characters, header.length);
    void *elements = file + header.length;
    if (!is_text) encode_numbers(tensor, count, elements);
    for (size_t index = 0; is_text && index < count; index++)
        encode_string(strings[index], (uint32_t *)elements + index * length);
    *bytes = file;
    return NULL;
}
