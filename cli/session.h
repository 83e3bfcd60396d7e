// An engine, one context, and inputs that lie in the device's memory.
#pragma once

#include "command.h"
#include "engine/engine.h"

#define CLI_INPUT_OPTION                                                                           \
    {                                                                                              \
        "--input", "NAME=FILE", "an input's .npy or .pb file; repeat it for each",                 \
            .takes_pairs = true                                                                    \
    }
#define CLI_SHAPES_OPTION                                                                          \
    { "--shapes", "NAME:1x3xHxW,...", "the shapes of the random inputs" }

// What is bound to one input: a tensor, or those of a sequence.
typedef struct cli_feed {
    const brazen_port *port;
    brazen_tensor *tensors; // null while it is unbound
    size_t count;
} cli_feed;

// Ready for use as `{.call = call}`, and to be closed however far it got.
typedef struct cli_session {
    const cli_call *call;
    brazen_engine *engine;
    brazen_context *context;
    cli_feed *feeds; // one for each of the engine's inputs
    size_t feed_count;
    size_t profile; // gives random inputs their shapes
} cli_session;

// Takes the model over, even if it fails.
brazen_status *cli_session_create(cli_session *session, model *model, const char *label);
brazen_status *cli_session_open(cli_session *session, const char *path);
void cli_session_close(cli_session *session);

// The bytes of a tensor of numbers.
size_t cli_tensor_size(const brazen_tensor *tensor);

// Binds a copy of a host tensor to an input, after those that a sequence already has.
brazen_status *cli_session_feed(cli_session *session, cli_feed *feed, brazen_tensor tensor);

// Reads a .npy or .pb file into the arena. `wanted` is as for `npy_decode`.
brazen_status *cli_read_tensor(const char *path, brazen_type wanted, arena *arena,
                               brazen_tensor *tensor);

// Feeds the files of `--input`.
brazen_status *cli_feed_files(cli_session *session);

// Feeds random values, in the shapes of `--shapes` or else the profile's, to the inputs that still
// need some.
brazen_status *cli_feed_random(cli_session *session);

// Whether the model cannot run until this input is fed.
bool cli_feed_is_missing(const cli_feed *feed);

// The failure for a name that no input has.
brazen_status *cli_unknown_input(const cli_session *session, const char *name);
