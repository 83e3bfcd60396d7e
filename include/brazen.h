// brazen runs ONNX models on NVIDIA GPUs and on CPUs.
//
// An engine holds a model and its weights, and may be shared between threads. A context runs it,
// and belongs to one thread at a time. The library never aborts, prints or exits.
//
// Later releases only add to this file. An enum may gain values, so expect unknown ones. A struct
// that the caller fills in never changes; one that the library gives by pointer may gain fields at
// its end. Bits of `flags` that have no name here must be 0.
#ifndef BRAZEN_H
#define BRAZEN_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define BRAZEN_API __attribute__((visibility("default")))
#else
#define BRAZEN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

// As "major.minor.patch".
BRAZEN_API const char *brazen_version(void);

// --- Statuses ---------------------------------------------------------------------------------

// A null status is success. Any other gives a cause and a remedy, and the caller destroys it.
typedef struct brazen_status brazen_status;

typedef enum brazen_code {
    BRAZEN_OK = 0,
    BRAZEN_INVALID_ARGUMENT = 1,
    BRAZEN_INVALID_MODEL = 2,
    BRAZEN_UNSUPPORTED = 3,
    BRAZEN_OUT_OF_MEMORY = 4,
    BRAZEN_FILE_ERROR = 5,
    BRAZEN_DEVICE_ERROR = 6,
    BRAZEN_INTERNAL_ERROR = 7,
    BRAZEN_CANCELLED = 8,
} brazen_code;

BRAZEN_API brazen_code brazen_status_code(const brazen_status *status);
BRAZEN_API const char *brazen_status_message(const brazen_status *status);
BRAZEN_API void brazen_status_destroy(brazen_status *status);

// --- Tensors ----------------------------------------------------------------------------------

// Numbered as in ONNX. Types of under 8 bits are packed, first element in the lowest bits.
// A string element is a `const char *` to UTF-8, and lives in host memory.
typedef enum brazen_type {
    BRAZEN_UNDEFINED = 0,
    BRAZEN_FLOAT32 = 1,
    BRAZEN_UINT8 = 2,
    BRAZEN_INT8 = 3,
    BRAZEN_UINT16 = 4,
    BRAZEN_INT16 = 5,
    BRAZEN_INT32 = 6,
    BRAZEN_INT64 = 7,
    BRAZEN_STRING = 8,
    BRAZEN_BOOL = 9,
    BRAZEN_FLOAT16 = 10,
    BRAZEN_FLOAT64 = 11,
    BRAZEN_UINT32 = 12,
    BRAZEN_UINT64 = 13,
    BRAZEN_BFLOAT16 = 16,
    BRAZEN_FLOAT8_E4M3FN = 17,
    BRAZEN_FLOAT8_E4M3FNUZ = 18,
    BRAZEN_FLOAT8_E5M2 = 19,
    BRAZEN_FLOAT8_E5M2FNUZ = 20,
    BRAZEN_UINT4 = 21,
    BRAZEN_INT4 = 22,
    BRAZEN_FLOAT4_E2M1 = 23,
    BRAZEN_FLOAT8_E8M0 = 24,
    BRAZEN_UINT2 = 25,
    BRAZEN_INT2 = 26,
} brazen_type;

// Numbered as DLPack's device types.
typedef enum brazen_memory { BRAZEN_HOST = 1, BRAZEN_CUDA = 2 } brazen_memory;

// A dense, row-major array. It owns neither its data nor its shape.
typedef struct brazen_tensor {
    void *data;
    brazen_memory memory;
    brazen_type type;
    int32_t rank;
    const int64_t *shape;
} brazen_tensor;

// --- Options ----------------------------------------------------------------------------------

// Acts as `realloc` does, and frees `memory` when `size` is 0. It is called from several threads.
typedef struct brazen_allocator {
    void *(*resize)(void *self, void *memory, size_t size);
    void *self;
} brazen_allocator;

typedef enum brazen_severity {
    BRAZEN_DETAIL = 0,
    BRAZEN_NOTICE = 1,
    BRAZEN_WARNING = 2,
} brazen_severity;

typedef struct brazen_logger {
    void (*write)(void *self, brazen_severity severity, const char *message);
    void *self;
} brazen_logger;

typedef struct brazen_options brazen_options;

// Engines opened with these options take their host memory from `allocator`; null means `malloc`.
BRAZEN_API brazen_status *brazen_options_create(const brazen_allocator *allocator,
                                                brazen_options **options);
BRAZEN_API void brazen_options_destroy(brazen_options *options);

// An unknown key or value is an error. The first value of each key is its default.
//   device          auto | cpu | cuda | cuda:N  the variable BRAZEN_DEVICE changes the default
//   threads         0 | N                       CPU threads; 0 is one for each core
//   tensor_parallel off | on                    the ranks of mpirun share a language model
//   cache_dir       DIR                         compiled kernels; see also BRAZEN_CACHE_DIR
//   data_dir        DIR                         external data of a model opened from memory
//   stored_kernels  use | ignore                the compiled kernels in an engine file
//   architectures   86,89,...                   more GPUs, for which saving compiles kernels
// An engine file keeps those that follow. Setting one when it is opened overrides it.
//   precision       model | fp32 | fp16 | bf16  `model` keeps the model's types; `fp32` is strict
//   fp32_nodes      NAME,...                    nodes that stay in fp32; one * matches any text
//   accumulate      fp32 | fp16                 fp16 sums are faster on GeForce cards, and coarser
//   input_type      model | fp32 | fp16         the type of all floating-point inputs
//   output_type     model | fp32 | fp16         and of outputs; the key `io_type` sets both
//   kernels         best|rtx|rtx20|general      the best family of GPU kernels that may be used
//   vendor_libraries  use | ignore              cuBLASLt, where it is installed and faster
//   fusion          on | off                    `off` gives each step a kernel, to find faults
//   min_shapes, opt_shapes, max_shapes          NAME:1x3x720x1280,...
//     A profile: the range of shapes that runs may have, and the one to tune for. A repeated name
//     starts another profile, and what is not given is copied from what is. Without any, or with
//     "", every shape runs.
BRAZEN_API brazen_status *brazen_options_set(brazen_options *options, const char *key,
                                             const char *value);
BRAZEN_API void brazen_options_set_logger(brazen_options *options, brazen_logger logger);

// Stands in for the external-data file `name`. The bytes are not copied: they must stay unchanged
// until every engine opened with these options is destroyed.
BRAZEN_API brazen_status *brazen_options_lend_file(brazen_options *options, const char *name,
                                                   const void *bytes, size_t size);

// --- Engines ----------------------------------------------------------------------------------

typedef struct brazen_engine brazen_engine;

// These open an ONNX model or an engine file, which they tell apart by content. `options` may be
// null, and may be destroyed afterwards. Files are mapped, and `bytes` are not copied: both must
// stay unchanged until the engine is destroyed.
BRAZEN_API brazen_status *brazen_engine_open(const char *path, const brazen_options *options,
                                             brazen_engine **engine);
BRAZEN_API brazen_status *brazen_engine_open_memory(const void *bytes, size_t size,
                                                    const brazen_options *options,
                                                    brazen_engine **engine);
// Destroy its contexts first.
BRAZEN_API void brazen_engine_destroy(brazen_engine *engine);

enum { BRAZEN_PORT_SEQUENCE = 1, BRAZEN_PORT_OPTIONAL = 2, BRAZEN_PORT_HAS_DEFAULT = 4 };

// An input or output as the model declares it.
typedef struct brazen_port {
    const char *name;
    brazen_type type;
    int32_t flags;                 // BRAZEN_PORT_*
    int32_t rank;                  // -1 if undeclared
    const int64_t *shape;          // -1 for a free extent
    const char *const *dimensions; // the names of the extents; "" for those that have none
} brazen_port;

// These return null past the last port. Inputs that have a default come after the others.
BRAZEN_API const brazen_port *brazen_engine_input(const brazen_engine *engine, size_t index);
BRAZEN_API const brazen_port *brazen_engine_output(const brazen_engine *engine, size_t index);

// The extents that a profile allows an input.
typedef struct brazen_range {
    int32_t rank; // -1 if it allows any
    const int64_t *min, *opt, *max;
} brazen_range;

// Returns null past the last profile or the last input.
BRAZEN_API const brazen_range *brazen_engine_range(const brazen_engine *engine, size_t profile,
                                                   size_t input);

// Returns key number `index` of the model's metadata, and its value; null past the last.
BRAZEN_API const char *brazen_engine_metadata(const brazen_engine *engine, size_t index,
                                              const char **value);

// Returns null for an unknown key.
//   device                "cpu" or "cuda:N"
//   device_name           as its maker has it
//   format                "onnx" or "engine N"
//   stored_architectures  those that an engine file has kernels for, as "86,89"
//   producer, graph_name, domain, description, version: the model's
BRAZEN_API const char *brazen_engine_property(const brazen_engine *engine, const char *key);

// --- Engine files -----------------------------------------------------------------------------

// `done` goes from 0 to 1 over the whole call. A result other than 0 cancels that call.
typedef struct brazen_progress {
    int (*report)(void *self, const char *stage, double done);
    void *self;
} brazen_progress;

// Receives a file's bytes in order. A result other than 0 is a failure.
typedef struct brazen_writer {
    int (*write)(void *self, const void *bytes, size_t size);
    void *self;
} brazen_writer;

// These build an engine file, which any later release opens on any device. On a GPU they first
// tune and compile the kernels for the profiles' shapes, and store those with all that earlier runs
// have used. `progress` may be null. The path holds the whole engine, or what it held before.
BRAZEN_API brazen_status *brazen_engine_save(brazen_engine *engine, const char *path,
                                             const brazen_progress *progress);
BRAZEN_API brazen_status *brazen_engine_write(brazen_engine *engine, brazen_writer writer,
                                              const brazen_progress *progress);

// --- Contexts ---------------------------------------------------------------------------------

typedef struct brazen_context brazen_context;

// The context works on `stream`, a CUstream, or on a stream of its own if that is null.
BRAZEN_API brazen_status *brazen_context_create(brazen_engine *engine, void *stream,
                                                brazen_context **context);
BRAZEN_API void brazen_context_destroy(brazen_context *context);

// Binds an input until it is bound again: one tensor, or the `count` tensors of a sequence. Null
// `tensors` unbind it, which leaves an optional input out. Shapes are copied; data are read by
// each run, in place if they are in the device's memory.
BRAZEN_API brazen_status *brazen_context_bind_input(brazen_context *context, const char *name,
                                                    const brazen_tensor *tensors, size_t count);

// Has runs write an output to the caller's tensor, which must have the result's type and shape.
// A null `tensor` leaves the output with the context again.
BRAZEN_API brazen_status *brazen_context_bind_output(brazen_context *context, const char *name,
                                                     const brazen_tensor *tensor);

// A run is `enqueue`, then `wait`. Bound memory must stay valid between the two.
BRAZEN_API brazen_status *brazen_context_run(brazen_context *context);
BRAZEN_API brazen_status *brazen_context_enqueue(brazen_context *context);
BRAZEN_API brazen_status *brazen_context_wait(brazen_context *context);

// Gives an output of the last run in `memory`, valid until the next run. `count` may be null for a
// plain tensor; it receives the length of a sequence. An absent optional gives null `tensors`.
BRAZEN_API brazen_status *brazen_context_output(brazen_context *context, const char *name,
                                                brazen_memory memory, const brazen_tensor **tensors,
                                                size_t *count);

// --- Language models --------------------------------------------------------------------------

// Converts the Hugging Face checkpoint in one folder to an ONNX model in another, with its
// genai_config.json and its tokenizer. A failure leaves that folder as it was.
//   precision       int4 | int8 | fp16 | bf16 | fp32
//   provider        cpu | cuda | NvTensorRtRtx
//   extra_options   "KEY=VALUE" as in docs/language-models.md, and then null
// `options` give the threads, the allocator and the logger. The last three arguments may be null.
// A program that links the static library needs json-c for this function.
BRAZEN_API brazen_status *brazen_convert(const char *checkpoint, const char *folder,
                                         const char *precision, const char *provider,
                                         const char *const *extra_options,
                                         const brazen_options *options,
                                         const brazen_progress *progress);

// --- Tokenizers -------------------------------------------------------------------------------

// A tokenizer belongs to one thread at a time. What one of its functions gives stays valid until
// the next call of that function. Text is UTF-8, ends in a zero that its `size` does not count, and
// may hold others; `size` may be null. The static library needs json-c and utf8proc here.
typedef struct brazen_tokenizer brazen_tokenizer;

// Reads the folder's tokenizer.json, and its chat template if it has one. `options` give the
// allocator, and may be null.
BRAZEN_API brazen_status *brazen_tokenizer_open(const char *folder, const brazen_options *options,
                                                brazen_tokenizer **tokenizer);
// Destroy its streams first.
BRAZEN_API void brazen_tokenizer_destroy(brazen_tokenizer *tokenizer);

enum {
    // Encoding adds those that the model expects around a plain text; a chat has them already.
    // Decoding keeps them, and drops them otherwise.
    BRAZEN_SPECIAL_TOKENS = 1,
    // A chat ends with the opening of the assistant's turn.
    BRAZEN_GENERATION_PROMPT = 2,
};

// Returns the id of a token as the vocabulary spells it, or -1.
BRAZEN_API int32_t brazen_tokenizer_id(const brazen_tokenizer *tokenizer, const char *token);

BRAZEN_API brazen_status *brazen_tokenizer_encode(brazen_tokenizer *tokenizer, const char *text,
                                                  size_t size, int32_t flags, const int32_t **ids,
                                                  size_t *count);

// Ids that have no token give no text, and bytes that make no character give U+FFFD.
BRAZEN_API brazen_status *brazen_tokenizer_decode(brazen_tokenizer *tokenizer, const int32_t *ids,
                                                  size_t count, int32_t flags, const char **text,
                                                  size_t *size);

// Renders a chat as the text to encode. `chat` is JSON: a list of messages, or an object with that
// list as "messages" and the template's other variables, such as "tools" or "enable_thinking".
// A null `chat_template` means the folder's.
BRAZEN_API brazen_status *brazen_tokenizer_render_chat(brazen_tokenizer *tokenizer,
                                                       const char *chat, const char *chat_template,
                                                       int32_t flags, const char **text,
                                                       size_t *size);

// Decodes one id at a time, and never splits a character. It may have a thread of its own.
typedef struct brazen_text_stream brazen_text_stream;

BRAZEN_API brazen_status *brazen_text_stream_create(const brazen_tokenizer *tokenizer,
                                                    int32_t flags, brazen_text_stream **stream);
BRAZEN_API void brazen_text_stream_destroy(brazen_text_stream *stream);

// Gives the text that `id` completes, which may be empty. An `id` of -1 gives what was held back,
// and starts a new text.
BRAZEN_API brazen_status *brazen_text_stream_decode(brazen_text_stream *stream, int32_t id,
                                                    const char **text, size_t *size);

// --- Generating text --------------------------------------------------------------------------

// A decoder and its weights. It may be shared between threads, each with generators of its own.
// The static library needs json-c here.
typedef struct brazen_language_model brazen_language_model;

// Opens a folder as `brazen_convert` and onnxruntime-genai's builder write it. `config` is JSON
// that stands in for its genai_config.json. Both it and `options` may be null.
BRAZEN_API brazen_status *brazen_language_model_open(const char *folder, const char *config,
                                                     const brazen_options *options,
                                                     brazen_language_model **model);
// Destroy its generators first.
BRAZEN_API void brazen_language_model_destroy(brazen_language_model *model);

// As `brazen_engine_property`.
BRAZEN_API const char *brazen_language_model_property(const brazen_language_model *model,
                                                      const char *key);

// A batch of token sequences, with their cache. It belongs to one thread at a time. A call that
// fails leaves the sequences as they were. What a call gives stays valid until the next call that
// takes the generator as mutable.
typedef struct brazen_generator brazen_generator;

// `settings` are "KEY=VALUE" as in docs/generation.md, and then null. They may be null.
BRAZEN_API brazen_status *brazen_generator_create(brazen_language_model *model,
                                                  const char *const *settings,
                                                  brazen_generator **generator);
BRAZEN_API void brazen_generator_destroy(brazen_generator *generator);

// Has the model read `counts[i]` more tokens of sequence i. `tokens` holds those of one sequence
// after those of the other. A sequence that had ended goes on if it is given any.
BRAZEN_API brazen_status *brazen_generator_append(brazen_generator *generator,
                                                  const int32_t *tokens, const size_t *counts);

// Chooses a token for each sequence, or gives -1 for one that has ended. A sequence ends at
// `max_length`, or with a token that ends a text, which is given here but does not join it.
BRAZEN_API brazen_status *brazen_generator_next(brazen_generator *generator, int32_t *tokens);

// Whether all sequences have ended.
BRAZEN_API int brazen_generator_is_done(const brazen_generator *generator);

// Returns null past the last sequence.
BRAZEN_API const int32_t *brazen_generator_sequence(const brazen_generator *generator, size_t index,
                                                    size_t *length);

// Cuts the sequences to at most `length` tokens, and keeps the cache of those.
BRAZEN_API brazen_status *brazen_generator_rewind(brazen_generator *generator, size_t length);

// The logits that the next tokens are chosen from, as float32 [batch, 1, vocabulary] on the host.
// Those that are set hold until the sequences change.
BRAZEN_API brazen_status *brazen_generator_logits(brazen_generator *generator,
                                                  const brazen_tensor **logits);
BRAZEN_API brazen_status *brazen_generator_set_logits(brazen_generator *generator,
                                                      const brazen_tensor *logits);

// Gives an output of the model on the host: a part of the cache, or else its values at all the
// positions that the latest `append` or `next` added, with zeros after those of a shorter sequence.
BRAZEN_API brazen_status *brazen_generator_output(brazen_generator *generator, const char *name,
                                                  const brazen_tensor **tensor);

// --- Quantization -----------------------------------------------------------------------------

// The inputs of one run.
typedef struct brazen_sample {
    const char *const *names;
    const brazen_tensor *tensors; // on the host
    size_t count;
} brazen_sample;

// `read` gives sample number `index`, valid until its next call, or a `count` of 0 past the last.
// Each pass over the samples counts up from 0. A result other than 0 cancels the work.
typedef struct brazen_samples {
    int (*read)(void *self, size_t index, brazen_sample *sample);
    void *self;
    size_t expected; // how many there are, for the progress alone; 0 if unknown
} brazen_samples;

// Writes the ONNX model at `source` to `target`, quantized. A failure leaves `target` as it was.
// `settings` are "KEY=VALUE" as in docs/quantization.md, and then null. Static quantization runs
// the model on `samples`, as `options` say. The last four arguments may be null. The static library
// needs json-c here.
BRAZEN_API brazen_status *brazen_quantize(const char *source, const char *target,
                                          const char *const *settings,
                                          const brazen_samples *samples,
                                          const brazen_options *options,
                                          const brazen_progress *progress);

// Errors are root mean squares, relative to the float model's values.
typedef struct brazen_layer_error {
    const char *node, *type, *output; // as the float model names them
    double own;                       // given the float model's values as its inputs
    double accumulated;               // with the errors of the layers before it
} brazen_layer_error;

typedef struct brazen_layer_report {
    void (*write)(void *self, const brazen_layer_error *layer);
    void *self;
} brazen_layer_report;

// Runs a float model and its quantized form, and reports each layer, the worst own error first.
// The last two arguments may be null.
BRAZEN_API brazen_status *brazen_compare_layers(const char *source, const char *quantized,
                                                const brazen_samples *samples,
                                                brazen_layer_report report,
                                                const brazen_options *options,
                                                const brazen_progress *progress);

#ifdef __cplusplus
}
#endif
#endif
