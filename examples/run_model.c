// Runs a model on a small grey picture, and prints the shape and the mean of its first output.
//
//     cc examples/run_model.c -Iinclude -Lbuild -lbrazen -Wl,-rpath,build -o run_model
//     ./run_model cli/upscaler/upscaler_x2.onnx
#include <inttypes.h>
#include <stdio.h>

#include <brazen.h>

enum { CHANNELS = 3, HEIGHT = 16, WIDTH = 24, SAMPLES = CHANNELS * HEIGHT * WIDTH };

static void print_notice(void *file, brazen_severity severity, const char *message) {
    if (severity >= BRAZEN_NOTICE) fprintf(file, "%s\n", message);
}

static brazen_status *open_engine(const char *path, brazen_engine **engine) {
    brazen_options *options;
    brazen_status *status = brazen_options_create(NULL, &options);
    if (status) return status;
    brazen_options_set_logger(options, (brazen_logger){print_notice, stderr});
    status = brazen_options_set(options, "io_type", "fp32"); // even if the model is in fp16
    if (!status) status = brazen_engine_open(path, options, engine);
    brazen_options_destroy(options);
    return status;
}

static void print_summary(const brazen_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        printf("%s%" PRId64, axis ? "x" : "", tensor->shape[axis]);
        count *= tensor->shape[axis];
    }
    if (tensor->type == BRAZEN_FLOAT32) {
        const float *elements = tensor->data;
        double sum = 0;
        for (int64_t index = 0; index < count; index++) sum += elements[index];
        printf(", mean %.3f", sum / (double)count);
    }
    printf("\n");
}

static brazen_status *run_once(brazen_context *context, const char *input, const char *output) {
    float samples[SAMPLES];
    for (int index = 0; index < SAMPLES; index++) samples[index] = 0.5F;
    const brazen_tensor picture = {.data = samples,
                                   .memory = BRAZEN_HOST,
                                   .type = BRAZEN_FLOAT32,
                                   .rank = 4,
                                   .shape = (int64_t[]){1, CHANNELS, HEIGHT, WIDTH}};
    const brazen_tensor *result;
    brazen_status *status = brazen_context_bind_input(context, input, &picture, 1);
    if (!status) status = brazen_context_run(context);
    if (!status) status = brazen_context_output(context, output, BRAZEN_HOST, &result, NULL);
    if (!status && result) print_summary(result);
    return status;
}

static const char *name_of(const brazen_port *port) { return port ? port->name : ""; }

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: run_model MODEL\n");
        return 1;
    }
    brazen_engine *engine = NULL;
    brazen_context *context = NULL;
    brazen_status *status = open_engine(argv[1], &engine);
    if (!status) status = brazen_context_create(engine, NULL, &context);
    if (!status)
        status = run_once(context, name_of(brazen_engine_input(engine, 0)),
                          name_of(brazen_engine_output(engine, 0)));
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    if (!status) return 0;
    fprintf(stderr, "%s\n", brazen_status_message(status));
    brazen_status_destroy(status);
    return 1;
}
