// `brazen bench`: times back-to-back runs on the device's own clock.
#include <stdlib.h>

#include "collective/world.h"
#include "print.h"
#include "profile.h"
#include "session.h"
#include "timing.h"

enum { BATCHES = 20, FEWEST_BATCHES = 3, LONGEST_SECONDS = 86400 };
static const double WARM_UP_SHARE = 0.25;

typedef struct measurement {
    double first_result_seconds;
    cli_samples samples; // the seconds of one run in each batch
    size_t batch, memory_bytes;
    context_report profile;
} measurement;

// Making the inputs is no part of the engine's start, so its time is left out.
static brazen_status *time_first_result(cli_session *session, double *seconds) {
    const double start = os_seconds();
    STATUS_TRY(cli_session_open(session, session->call->operands[0]));
    const double opened = os_seconds();
    STATUS_TRY(cli_feed_files(session));
    STATUS_TRY(cli_feed_random(session));
    const double fed = os_seconds();
    STATUS_TRY(brazen_context_run(session->context));
    *seconds = (opened - start) + (os_seconds() - fed);
    return NULL;
}

static brazen_status *measure(cli_session *session, double seconds, measurement *result) {
    arena *arena = session->call->arena;
    STATUS_TRY(time_first_result(session, &result->first_result_seconds));
    STATUS_TRY(cli_warm_up(session->engine, session->context, seconds * WARM_UP_SHARE,
                           seconds / BATCHES, &result->batch));
    const double end = os_seconds() + seconds;
    for (bool goes_on = true; goes_on;) {
        cli_timing each;
        STATUS_TRY(cli_time_batch(session->engine, session->context, result->batch, &each));
        STATUS_TRY(cli_add_sample(&result->samples, arena, each.device));
        goes_on = result->samples.count < FEWEST_BATCHES || os_seconds() < end;
        STATUS_TRY(engine_follow(session->engine, "timing", &goes_on, sizeof goes_on));
    }
    cli_sort_samples(&result->samples);
    backend *backend = engine_backend(session->engine);
    result->memory_bytes = backend->functions->memory_used(backend);
    if (!cli_value(session->call, "--profile")) return NULL;
    return context_profile(session->context, arena, &result->profile);
}

static void print_json(const cli_session *session, const measurement *result) {
    printf("{\n  \"model\": ");
    cli_print_json(session->call->operands[0]);
    printf(",\n  \"device\": ");
    cli_print_json(brazen_engine_property(session->engine, "device"));
    printf(",\n  \"device_name\": ");
    cli_print_json(brazen_engine_property(session->engine, "device_name"));
    printf(",\n  \"median_ms\": %.6g", cli_median(&result->samples) * 1e3);
    printf(",\n  \"min_ms\": %.6g", cli_percentile(&result->samples, 0) * 1e3);
    printf(",\n  \"max_ms\": %.6g", cli_percentile(&result->samples, 100) * 1e3);
    printf(",\n  \"runs\": %zu", result->samples.count * result->batch);
    printf(",\n  \"first_result_seconds\": %.6g", result->first_result_seconds);
    printf(",\n  \"context_seconds\": %.6g", engine_backend_seconds(session->engine));
    printf(",\n  \"device_memory_bytes\": %zu", result->memory_bytes);
    if (cli_value(session->call, "--profile")) {
        printf(",\n  \"scratch_bytes\": %zu", result->profile.scratch_bytes);
        printf(",\n  \"live_bytes\": %zu", result->profile.live_bytes);
        printf(",\n  \"kernels\": ");
        cli_print_profile_json(&result->profile);
    }
    printf("\n}\n");
}

static void print_summary(const cli_session *session, const measurement *result) {
    if (cli_value(session->call, "--profile")) {
        cli_print_profile(stdout, "", &result->profile);
        putchar('\n');
    }
    printf("device         %s, %s\n", brazen_engine_property(session->engine, "device"),
           brazen_engine_property(session->engine, "device_name"));
    printf("median         %.4f ms, or %.1f runs a second\n", cli_median(&result->samples) * 1e3,
           1 / cli_median(&result->samples));
    printf("range          %.4f to %.4f ms, over %zu batches of %zu\n",
           cli_percentile(&result->samples, 0) * 1e3, cli_percentile(&result->samples, 100) * 1e3,
           result->samples.count, result->batch);
    printf("first result   %.3f s, of which %.3f s to set up the device\n",
           result->first_result_seconds, engine_backend_seconds(session->engine));
    printf("device memory  %.1f MB\n", (double)result->memory_bytes / 1e6);
}

static brazen_status *parse_seconds(const char *text, double *seconds) {
    char *end;
    *seconds = strtod(text, &end);
    if (!*end && *seconds > 0 && *seconds <= LONGEST_SECONDS) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "--seconds: '%s' is no duration; give a number above 0 and up to %d", text,
                         LONGEST_SECONDS);
}

static brazen_status *bench(const cli_call *call) {
    double seconds = 1;
    const char *duration = cli_value(call, "--seconds");
    if (duration) STATUS_TRY(parse_seconds(duration, &seconds));
    cli_session session = {.call = call};
    measurement result = {0};
    brazen_status *status = measure(&session, seconds, &result);
    if (!status && world_leads())
        (cli_value(call, "--json") ? print_json : print_summary)(&session, &result);
    cli_session_close(&session);
    return status;
}

const cli_command cli_bench = {
    .name = "bench",
    .summary = "time a model",
    .operands = {"MODEL"},
    .description = "Gives the median time of back-to-back runs, after a warm-up. Inputs are random "
                   "unless\nthey have a file. Inputs and outputs stay on the device.",
    .example = "brazen bench model.onnx --shapes input:1x3x1080x1920 --fp16",
    .options =
        (const cli_option[]){
            CLI_SHAPES_OPTION,
            CLI_INPUT_OPTION,
            {"--seconds", "S", "how long to measure, at least (default: 1)"},
            {"--profile", NULL, "also time each kernel"},
            {"--json", NULL, "print JSON"},
            {0},
        },
    .run = bench,
};
