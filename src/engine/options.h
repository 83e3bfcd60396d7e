// The options of an engine, parsed.
#pragma once

#include "backend/backend.h"
#include "engine/profiles.h"
#include "model/model.h"

typedef enum options_device_kind {
    OPTIONS_DEVICE_UNSET,
    OPTIONS_DEVICE_AUTO,
    OPTIONS_DEVICE_CPU,
    OPTIONS_DEVICE_CUDA,
} options_device_kind;

typedef struct options_device {
    options_device_kind kind;
    int ordinal;
    bool is_numbered; // else each rank has a GPU of its own, if there are enough
} options_device;

enum { OPTIONS_MOST_ARCHITECTURES = 16, OPTIONS_MOST_KEYS = 32 };

typedef struct options_architectures {
    int items[OPTIONS_MOST_ARCHITECTURES], count;
} options_architectures;

// How a key was set.
typedef struct options_setting {
    const char *value; // or null
    bool is_default;   // an engine file's own value overrides it
} options_setting;

// Zeroed, these are the defaults.
struct brazen_options {
    arena arena;
    brazen_logger logger;
    options_device device;
    int precision, input_type, output_type; // brazen_type; undefined keeps the model's
    int family;                             // backend_family
    int unfused, accumulates_narrow, ignores_stored_kernels, ignores_vendor;
    int threads, is_tensor_parallel;
    options_architectures architectures;
    const char *wide_nodes, *shapes[PROFILES_BOUNDS];
    const char *cache_folder, *data_folder;
    model_lent_file *lent_files;
    size_t lent_file_count;
    options_setting settings[OPTIONS_MOST_KEYS];
};

// `options`, or the defaults if that is null.
const brazen_options *options_or_defaults(const brazen_options *options);

// The device that the options name, or else the environment.
brazen_status *options_choose_device(const brazen_options *options, options_device *device);

model_options options_for_model(const brazen_options *options);

// For a front end's own default, which an engine file's value overrides.
brazen_status *options_set_default(brazen_options *options, const char *key, const char *value);

// Whether a known key has been set, if only by default.
bool options_has(const brazen_options *options, const char *key);

// Appends the options that an engine file keeps, each key and each value with a zero after it.
void options_write_lasting(const brazen_options *options, text *pairs);

// Gives `given` with what they leave open taken from such pairs. The result points into both, and
// its arena must be released even if this fails.
brazen_status *options_merge(const brazen_options *given, os_mapping pairs, brazen_options *merged);
