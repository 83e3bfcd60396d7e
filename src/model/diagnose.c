#include "model/diagnose.h"

#include <string.h>

#include "model/fields.h"

#define EXPORT_FROM_PYTORCH "export the model with torch.onnx.export"
#define CHECK_ARGUMENTS "check the order of the arguments"
#define UNPACK "unpack it, and use the .onnx file inside"
#define USE_ORIGINAL "use the .onnx file that it was made from"
#define TENSORRT_ENGINE "a TensorRT engine, whose serialization only TensorRT can read"
#define BUILD_FROM_ORIGINAL USE_ORIGINAL ", or have brazen build an engine from that"

typedef struct signature {
    size_t offset, size;
    const char *bytes, *nature, *remedy;
} signature;

#define AT(offset, bytes) offset, sizeof(bytes) - 1, bytes

static const signature placeholder = {AT(0, "version https://git-lfs"), "a Git LFS pointer",
                                      "run `git lfs pull`, or download the file itself"};

static const signature signatures[] = {
    {AT(0, "\x89PNG"), "a PNG picture", CHECK_ARGUMENTS},
    {AT(0, "\xff\xd8\xff"), "a JPEG picture", CHECK_ARGUMENTS},
    {AT(0, "\x93NUMPY"), "a NumPy array", CHECK_ARGUMENTS},
    {AT(0, "PK\3\4"), "a zip archive or a PyTorch checkpoint (.pth)",
     "unpack an archive, and export a checkpoint with torch.onnx.export"},
    {AT(0, "7z\xbc\xaf"), "a 7-Zip archive", UNPACK},
    {AT(0, "\x1f\x8b"), "a gzip archive", UNPACK},
    {AT(257, "ustar"), "a tar archive", UNPACK},
    {AT(0, "\x80\2"), "a PyTorch checkpoint or another pickle", EXPORT_FROM_PYTORCH},
    {AT(0, "\x80\4\x95"), "a PyTorch checkpoint or another pickle", EXPORT_FROM_PYTORCH},
    {AT(4, "\0\0\0\0{"), "a safetensors file, with weights alone", EXPORT_FROM_PYTORCH},
    {AT(0, "ftrt"), TENSORRT_ENGINE, BUILD_FROM_ORIGINAL},
    {AT(0, "ptrt"), TENSORRT_ENGINE, BUILD_FROM_ORIGINAL},
    {AT(4, "ORTM"), "in ONNX Runtime's own format (.ort)", USE_ORIGINAL},
    {AT(0, "7767517"), "an ncnn network", "use the model's ONNX release"},
    {AT(0, "GGUF"), "a GGUF file", "use the model's ONNX release"},
    {AT(4, "TFL3"), "a TensorFlow Lite model", "convert it with tf2onnx"},
    {AT(0, "\x89HDF"), "a Keras model or another HDF5 file", "convert it with tf2onnx"},
    {AT(0, "\0\0\0\0\0\0\0\0"), "blank, as an unfinished download is", "download it again"},
};

// Text goes by what follows a byte order mark and white space. The last row matches any.
static const signature text_signatures[] = {
    {AT(0, "<\n"), "ONNX in text form", "convert it with onnx.load and onnx.save"},
    {AT(0, "ir_version"), "ONNX in text form", "convert it with onnx.load and onnx.save"},
    {AT(0, "<"), "a web page (HTML) or XML", "download the file itself, not the page about it"},
    {AT(0, "{"), "JSON", "use the .onnx file that goes with it"},
    {AT(0, ""), "text", "read it, since a failed download leaves its error there"},
};

static bool matches(wire_span file, const signature *signature) {
    return file.size >= signature->offset + signature->size &&
           memcmp(file.bytes + signature->offset, signature->bytes, signature->size) == 0;
}

static brazen_status *refuse_if_any(wire_span file, const signature *rows, size_t count) {
    for (const signature *row = rows; row < rows + count; row++)
        if (matches(file, row))
            return status_create(BRAZEN_INVALID_MODEL, "not an ONNX model: it seems to be %s; %s",
                                 row->nature, row->remedy);
    return NULL;
}

static bool is_space(uint8_t byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

static brazen_status *refuse_if_text(wire_span file) {
    enum { SAMPLE_SIZE = 512 };
    for (size_t index = 0; index < MIN(file.size, SAMPLE_SIZE); index++)
        if (file.bytes[index] < ' ' && !is_space(file.bytes[index])) return NULL;
    size_t start = matches(file, &(signature){AT(0, "\xef\xbb\xbf")}) ? 3 : 0;
    while (start < file.size && is_space(file.bytes[start])) start++;
    return refuse_if_any((wire_span){file.bytes + start, file.size - start}, text_signatures,
                         ARRAY_COUNT(text_signatures));
}

// What the outermost fields of a file show.
typedef struct outline {
    wire_outcome outcome;
    bool has_graph;
    bool starts_as_model; // with the IR version, and then a producer, a graph or the like
    uint64_t missing;     // bytes of the last field
} outline;

static outline outline_of(wire_span file) {
    outline outline = {WIRE_FIELD};
    for (size_t index = 0; outline.outcome == WIRE_FIELD; index++) {
        wire_field field;
        outline.outcome = wire_take_field(&file, &field);
        const bool is_nested = field.tag == WIRE_NESTED(field.tag >> 3);
        if (index == 0) outline.starts_as_model = field.tag == MODEL_IR_VERSION;
        if (index == 1 && field.tag)
            outline.starts_as_model &= is_nested || field.tag == MODEL_VERSION;
        outline.has_graph |= field.tag == MODEL_MAIN_GRAPH;
        outline.missing = field.span.bytes ? field.value - field.span.size : 0;
    }
    return outline;
}

brazen_status *diagnose_placeholder(wire_span file) {
    if (!matches(file, &placeholder)) return NULL;
    return status_create(BRAZEN_INVALID_MODEL, "it is only %s; %s", placeholder.nature,
                         placeholder.remedy);
}

brazen_status *diagnose_file(wire_span file) {
    if (file.size == 0)
        return status_create(BRAZEN_INVALID_MODEL,
                             "the file is empty; download or export it again");
    const outline outline = outline_of(file);
    if (outline.outcome == WIRE_END && outline.has_graph) return NULL;

    STATUS_TRY(diagnose_placeholder(file));
    STATUS_TRY(refuse_if_any(file, signatures, ARRAY_COUNT(signatures)));
    STATUS_TRY(refuse_if_text(file));
    if (!outline.starts_as_model)
        return status_create(BRAZEN_INVALID_MODEL,
                             "not an ONNX model; check the path, or export the model to ONNX");
    if (outline.outcome == WIRE_MALFORMED)
        return status_create(BRAZEN_INVALID_MODEL,
                             "the file is damaged; download or export it again");
    return status_create(BRAZEN_INVALID_MODEL,
                         "the file is truncated: it has %zu bytes, and lacks at least %" PRIu64
                         " more; download or export it again",
                         file.size, MAX(outline.missing, 1));
}

brazen_status *diagnose_folder(arena *scratch, const char *path) {
    size_t count;
    const os_file *files = os_list_files(scratch, path, &count);
    const char *example = NULL;
    for (size_t index = 0; index < count; index++) {
        const char *name = files[index].name, *suffix = strrchr(name, '.');
        if (suffix && !strcmp(suffix, ".onnx") && (!example || strcmp(name, example) < 0))
            example = name;
    }
    if (!example) return status_create(BRAZEN_FILE_ERROR, "it is a folder; name an .onnx file");
    return status_create(BRAZEN_FILE_ERROR, "it is a folder; name a model in it, such as '%s'",
                         example);
}
