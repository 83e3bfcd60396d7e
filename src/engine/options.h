// The options of an engine, parsed.
#pragma once

#include "backend/backend.h"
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
} options_device;

// Zeroed, these are the defaults.
struct brazen_options {
    arena arena;
    brazen_logger logger;
    options_device device;
    int precision, io_type; // brazen_type; undefined keeps the model's
    int family;             // backend_family
    int unfused;
    int threads;
    const char *cache_folder, *data_folder;
    model_lent_file *lent_files;
    size_t lent_file_count;
};

// `options`, or the defaults if that is null.
const brazen_options *options_or_defaults(const brazen_options *options);

// The device that the options name, or else the environment.
brazen_status *options_choose_device(const brazen_options *options, options_device *device);

model_options options_for_model(const brazen_options *options);
