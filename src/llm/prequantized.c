// Both kinds store the transposed matrix in 32-bit words. GPTQ packs codes along the inputs, low
// bits first, and zeros along the outputs. AWQ packs both along the outputs, the even ones first.
#include "llm/prequantized.h"

#include <string.h>

#include "base/number.h"

#define CONVERT_THE_ORIGINAL "; convert the checkpoint that it was made from"

enum { WORD_BITS = 32 };

// --- Settings ---

static bool is_one_of(const char *word, const char *lower, const char *upper) {
    return strcmp(word, lower) == 0 || strcmp(word, upper) == 0;
}

llm_quantization llm_quantization_read(json_document *json, json_object *settings) {
    const char *method = json_string(json, settings, "quant_method", "gptq");
    llm_quantization format = {.is_awq = strcmp(method, "awq") == 0};
    if (!format.is_awq && strcmp(method, "gptq") != 0)
        json_fail(json, BRAZEN_UNSUPPORTED,
                  "it is quantized by '%s', not by GPTQ or AWQ" CONVERT_THE_ORIGINAL, method);
    const char *layout = json_string(json, settings, "format", format.is_awq ? "gemm" : "gptq");
    layout = json_string(json, settings, format.is_awq ? "version" : "checkpoint_format", layout);
    if (json_flag(json, settings, "is_marlin_format")) layout = "marlin";
    if (format.is_awq ? !is_one_of(layout, "gemm", "GEMM") : !is_one_of(layout, "gptq", "gptq_v2"))
        json_fail(json, BRAZEN_UNSUPPORTED,
                  "its codes lie in the order '%s', not gptq or gemm" CONVERT_THE_ORIGINAL, layout);
    format.zero_offset = strcmp(layout, "gptq") == 0;
    format.bits = (int)json_count(json, settings, "bits", JSON_REQUIRED);
    if (format.is_awq ? format.bits != 4 : format.bits > 4 && format.bits != 8)
        json_fail(json, BRAZEN_UNSUPPORTED, "its codes have %d bits" CONVERT_THE_ORIGINAL,
                  format.bits);
    if (json_object_get_int64(json_member(json, settings, "group_size", json_type_int)) != -1)
        format.group_size = json_count(json, settings, "group_size", 128);
    return format;
}

// --- Elements ---

// Field number `index` of the words from `first` on that lie `stride` apart. It may span two.
static unsigned field_of(const llm_tensor *words, int64_t first, int64_t stride, int bits,
                         int64_t index) {
    const int shift = (int)(index * bits % WORD_BITS);
    const uint8_t *bytes = words->data + 4 * (first + index * bits / WORD_BITS * stride);
    uint32_t low, high = 0;
    memcpy(&low, bytes, sizeof low);
    if (shift + bits > WORD_BITS) memcpy(&high, bytes + 4 * stride, sizeof high);
    return (unsigned)(((uint64_t)high << WORD_BITS | low) >> shift) & ((1U << bits) - 1);
}

static unsigned field_across(const llm_codes *codes, const llm_tensor *words, int64_t line,
                             int64_t output) {
    if (codes->format.is_awq) output = (output & ~7) | (output & 1) << 2 | (output & 7) >> 1;
    return field_of(words, line * words->columns, 1, codes->format.bits, output);
}

static unsigned code_of(const llm_codes *codes, int64_t output, int64_t input) {
    if (codes->format.is_awq) return field_across(codes, codes->words, input, output);
    return field_of(codes->words, output, codes->words->columns, codes->format.bits, input);
}

static unsigned zero_of(const llm_codes *codes, int64_t output, int64_t group) {
    const unsigned stored = field_across(codes, codes->zeros, group, output);
    return (stored + (unsigned)codes->format.zero_offset) & ((1U << codes->format.bits) - 1);
}

static float scale_of(const llm_codes *codes, int64_t output, int64_t group) {
    float scale;
    llm_tensor_read(codes->scales, group, output, 1, &scale);
    return scale;
}

void llm_codes_dequantize(const llm_codes *codes, int64_t row, int64_t first_column, int64_t count,
                          float *values) {
    float zero = 0, scale = 0;
    for (int64_t index = 0, last_group = -1; index < count; index++) {
        const int64_t column = first_column + index;
        const int64_t group =
            codes->groups ? codes->groups[column] : column / codes->format.group_size;
        if (group != last_group) {
            zero = (float)zero_of(codes, row, group);
            scale = scale_of(codes, row, last_group = group);
        }
        values[index] = ((float)code_of(codes, row, column) - zero) * scale;
    }
}

// A byte's first field clears the rest of it.
static void put_field(uint8_t *bytes, int bits, int64_t index, unsigned field) {
    uint8_t *byte = &bytes[index * bits / 8];
    *byte = (uint8_t)(index * bits % 8 ? *byte | field << bits : field);
}

void llm_codes_copy(const llm_tensor *tensor, int64_t row, const quantize_format *format,
                    quantize_row target) {
    const llm_codes *codes = tensor->codes;
    const int64_t blocks = divide_up(tensor->columns, format->block_size);
    for (int64_t place = 0; place < blocks * format->block_size; place++) {
        const bool is_padding = place >= tensor->columns;
        put_field(target.codes, format->bits, place,
                  is_padding ? 0 : code_of(codes, row, codes->order ? codes->order[place] : place));
    }
    for (int64_t block = 0; block < blocks; block++) {
        const int64_t group = block * format->block_size / codes->format.group_size;
        target.scales[block] = scale_of(codes, row, group);
        put_field(target.zero_points, format->bits, block, zero_of(codes, row, group));
    }
}

// --- Modules ---

static bool has_shape(const llm_tensor *tensor, bool is_integer, int64_t rows, int64_t columns) {
    return tensor && tensor->data && (tensor->type == BRAZEN_INT32) == is_integer &&
           tensor->rows == rows && tensor->columns == columns;
}

// Sets the matrix's shape. False unless all three tensors bear that out.
static bool find_shape(llm_codes *codes, llm_tensor *matrix) {
    llm_quantization *format = &codes->format;
    if (!codes->words->data || !codes->scales) return false;
    const int64_t outputs = codes->scales->columns, lines = codes->words->rows;
    const int64_t inputs = format->is_awq ? lines : lines * WORD_BITS / format->bits;
    const int64_t across = divide_up(outputs * format->bits, WORD_BITS);
    if (!format->group_size) format->group_size = inputs;
    const int64_t groups = divide_up(inputs, format->group_size);
    matrix->rows = outputs, matrix->columns = inputs;
    return has_shape(codes->words, true, lines, format->is_awq ? across : outputs) &&
           has_shape(codes->zeros, true, groups, across) &&
           has_shape(codes->scales, false, groups, outputs);
}

// A counting sort, in which each group must come out as long as the others.
static brazen_status *find_order(arena *arena, const llm_tensor *indices, llm_codes *codes) {
    const int64_t count = indices->columns, size = codes->format.group_size;
    int64_t *groups = ARENA_NEW(arena, int64_t, (size_t)count);
    int64_t *order = ARENA_NEW(arena, int64_t, (size_t)count);
    int64_t *filled = ARENA_NEW(arena, int64_t, (size_t)codes->scales->rows);
    STATUS_TRY_MEMORY(groups && order && filled);
    number_convert(BRAZEN_INT64, groups, indices->type, indices->data, (size_t)count);
    for (int64_t column = 0; column < count; column++) {
        const int64_t group = groups[column];
        if (group < 0 || group >= codes->scales->rows ||
            filled[group] == MIN(size, count - group * size))
            return status_create(BRAZEN_INVALID_MODEL,
                                 "'%s' does not make groups of %" PRId64 "; download it again",
                                 indices->name, size);
        order[group * size + filled[group]++] = column;
        if (group != column / size) codes->groups = groups, codes->order = order;
    }
    return NULL;
}

static bool has_middle_zeros(const llm_codes *codes) {
    const unsigned middle = 1U << (llm_kept_bits(&codes->format) - 1);
    for (int64_t group = 0; group < codes->scales->rows; group++)
        for (int64_t output = 0; output < codes->scales->columns; output++)
            if (zero_of(codes, output, group) != middle) return false;
    return true;
}

static brazen_status *add_module(llm_checkpoint *checkpoint, const llm_tensor *words, int length,
                                 llm_quantization format) {
    enum { ZEROS, SCALES, GROUPS, WEIGHT, PARTS };
    static const char *const parts[PARTS] = {"qzeros", "scales", "g_idx", "weight"};
    arena *arena = &checkpoint->owner->arena;
    const char *names[PARTS];
    for (int part = 0; part < PARTS; part++)
        STATUS_TRY_MEMORY(names[part] =
                              arena_print(arena, "%.*s.%s", length, words->name, parts[part]));
    llm_codes *codes = ARENA_NEW(arena, llm_codes, 1);
    llm_tensor *matrix = llm_checkpoint_add(checkpoint, names[WEIGHT]);
    STATUS_TRY_MEMORY(codes && matrix);
    *codes = (llm_codes){format, words, llm_checkpoint_find(checkpoint, names[ZEROS]),
                         llm_checkpoint_find(checkpoint, names[SCALES])};
    const llm_tensor *groups = llm_checkpoint_find(checkpoint, names[GROUPS]);
    if (!find_shape(codes, matrix) || (groups && !has_shape(groups, true, 1, matrix->columns)))
        return status_create(BRAZEN_INVALID_MODEL,
                             "'%s' does not fit its qzeros, scales or g_idx at %d bits; use the "
                             "config.json that came with the weights",
                             words->name, format.bits);
    matrix->codes = codes;
    codes->is_symmetric = has_middle_zeros(codes);
    return groups ? find_order(arena, groups, codes) : NULL;
}

brazen_status *llm_checkpoint_find_codes(llm_checkpoint *checkpoint, llm_quantization format) {
    for (size_t index = 0; index < checkpoint->count; index++) {
        const llm_tensor *tensor = checkpoint->tensors[index];
        const char *dot = strrchr(tensor->name, '.');
        if (dot && strcmp(dot, ".qweight") == 0)
            STATUS_TRY(add_module(checkpoint, tensor, (int)(dot - tensor->name), format));
    }
    return NULL;
}
