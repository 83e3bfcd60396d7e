// Builds or loads an engine, and times it.
#include "trtexec.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static bool is_called(const char *path, const char *program) {
    const char *name = os_file_name(path);
    const size_t length = strlen(name) - (text_has_extension(name, ".exe") ? strlen(".exe") : 0);
    return length == strlen(program) && memcmp(name, program, length) == 0;
}

bool trtexec_is_meant(char **words) {
    if (!words[0]) return false;
    if (is_called(words[0], "trtexec") || is_called(words[0], "tensorrt_rtx")) return true;
    if (!words[1]) return false;
    if (strcmp(words[1], trtexec_command.name) == 0) return true;
    for (char **word = words + 1; *words[1] == '-' && *word; word++)
        if (text_matches("--onnx*", *word) || text_matches("--loadEngine*", *word)) return true;
    return false;
}

// --- Building ---

// Front ends watch for a percentage, and for the words "Building" and "Serializing".
typedef struct build_progress {
    brazen_logger log;
    const char *stage;
    int percent;
} build_progress;

static int report_progress(void *self, const char *stage, double done) {
    enum { STEP = 5 };
    build_progress *last = self;
    const int percent = (int)(done * 100);
    const bool same_stage = strcmp(stage, last->stage) == 0;
    if (same_stage && percent / STEP == last->percent / STEP) return 0;
    status_log(last->log, BRAZEN_NOTICE, "%s engine: %d%% (%s)",
               strcmp(stage, "writing") == 0 ? "Serializing" : "Building", percent, stage);
    last->stage = stage;
    last->percent = percent;
    return 0;
}

static int discard(void *self, const void *bytes, size_t size) {
    (void)self, (void)bytes, (void)size;
    return 0;
}

static brazen_status *build(brazen_engine *engine, const char *path, brazen_logger log) {
    build_progress last = {log, ""};
    const brazen_progress progress = {report_progress, &last};
    if (path) return brazen_engine_save(engine, path, &progress);
    return brazen_engine_write(engine, (brazen_writer){discard}, &progress);
}

static bool is_static(const model *model) {
    for (size_t index = 0; index < model->graph.input_count; index++) {
        const brazen_port *input = &model->graph.inputs[index];
        if (input->rank < 0) return false;
        for (int axis = 0; axis < input->rank; axis++)
            if (input->shape[axis] < 0) return false;
    }
    return true;
}

static brazen_status *open_model(cli_session *session, const char *path) {
    model *model;
    STATUS_TRY(engine_read_model(path, session->call->options, &model));
    const bool takes_no_shapes = is_static(model);
    brazen_status *status = trtexec_set_build_options(session->call, model);
    if (status) {
        model_destroy(model);
        return status;
    }
    status = cli_session_create(session, model, path);
    // On these words, vapourkit tries again without shapes.
    if (takes_no_shapes && brazen_status_code(status) == BRAZEN_INVALID_ARGUMENT)
        return status_at(status, "Static model does not take explicit shapes");
    return status;
}

static brazen_status *prepare_engine(cli_session *session) {
    const cli_call *call = session->call;
    const char *model = cli_value(call, "--onnx"), *loaded = cli_value(call, "--loadEngine");
    const char *saved = cli_value(call, "--saveEngine");
    if (!model == !loaded)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "%s; give either --onnx=FILE or --loadEngine=FILE",
                             model ? "there are two models" : "there is no model");
    const double start = os_seconds();
    STATUS_TRY(loaded ? cli_session_open(session, loaded) : open_model(session, model));
    status_log(call->logger, BRAZEN_NOTICE, "Selected Device: %s (%s)",
               brazen_engine_property(session->engine, "device_name"),
               brazen_engine_property(session->engine, "device"));
    if (model || saved) {
        status_log(call->logger, BRAZEN_NOTICE, "Building engine from %s", model ? model : loaded);
        STATUS_TRY(build(session->engine, saved, call->logger));
    }
    status_log(call->logger, BRAZEN_NOTICE, "Engine %s in %g sec.",
               model ? "built" : "deserialized", os_seconds() - start);
    return NULL;
}

// --- Timing ---

static brazen_status *infer(cli_session *session, const trtexec_schedule *schedule,
                            const trtexec_log *log) {
    const cli_call *call = session->call;
    if (schedule->profile > 0 && !brazen_engine_range(session->engine, schedule->profile, 0))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "--useProfile: the engine has no profile %zu; count them from 0",
                             schedule->profile);
    session->profile = schedule->profile;
    engine_backend(session->engine)->avoids_graphs = cli_value(call, "--noCudaGraph");
    STATUS_TRY(cli_feed_random(session));
    status_log(call->logger, BRAZEN_NOTICE, "Starting inference");
    STATUS_TRY(trtexec_time(session, schedule));
    if (!cli_value(call, "--dumpProfile")) return NULL;
    context_report report;
    STATUS_TRY(context_profile(session->context, call->arena, &report));
    trtexec_say_profile(log, &report);
    return NULL;
}

// --- The process ---

static brazen_status *run(cli_session *session, cli_call *call, const trtexec_log *log) {
    char **flags = log->words + 1;
    if (*flags && strcmp(*flags, trtexec_command.name) == 0) flags++;
    STATUS_TRY(cli_parse(&trtexec_command, flags, call));
    if (cli_value(call, "--version")) return NULL;
    if (!*flags || cli_value(call, "--help")) {
        cli_print_help(&trtexec_command);
        return NULL;
    }
    trtexec_schedule schedule;
    STATUS_TRY(trtexec_read_schedule(call, &schedule));
    STATUS_TRY(cli_create_options(&trtexec_command, call));
    STATUS_TRY(trtexec_set_device(call));
    STATUS_TRY(prepare_engine(session));
    if (cli_value(call, "--skipInference") || cli_value(call, "--buildOnly")) return NULL;
    return infer(session, &schedule, log);
}

int trtexec_main(char **words, cli_call *call) {
    trtexec_log log = {call, words};
    call->logger = (brazen_logger){trtexec_write_log, &log};
    trtexec_open_log(&log);
    trtexec_say_state(&log, "RUNNING");
    status_log(call->logger, BRAZEN_NOTICE,
               "This is brazen %s, standing in for trtexec. Its engines load in brazen, not in "
               "TensorRT.",
               brazen_version());
    cli_session session = {.call = call};
    brazen_status *status = run(&session, call, &log);
    cli_session_close(&session);
    const bool failed = status;
    if (failed) trtexec_say_error(&log, brazen_status_message(status));
    brazen_status_destroy(status);
    trtexec_say_state(&log, failed ? "FAILED" : "PASSED");
    trtexec_close_log(&log);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
