// `brazen inspect`: what a model takes, gives and consists of.
#include <string.h>

#include "engine/file.h"
#include "operators.h"
#include "print.h"
#include "profile.h"
#include "session.h"

enum { NAME_COLUMN = 24 };

static void print_origin(const model *model) {
    if (*model->producer) {
        printf("producer  ");
        cli_print_text(stdout, model->producer);
        putchar('\n');
    }
    printf("opsets    ");
    for (size_t index = 0; index < model->opset_count; index++) {
        const model_opset *opset = &model->opsets[index];
        if (index > 0) printf(", ");
        cli_print_text(stdout, *opset->domain ? opset->domain : "ai.onnx");
        printf(" %d", opset->version);
    }
    putchar('\n');
}

static void print_ports(const char *heading, const brazen_port *ports, size_t count) {
    printf("\n%s\n", heading);
    for (size_t index = 0; index < count; index++) {
        const brazen_port *port = &ports[index];
        printf("  ");
        cli_print_column(port->name, NAME_COLUMN);
        if (port->flags & BRAZEN_PORT_OPTIONAL) printf("optional ");
        if (port->flags & BRAZEN_PORT_SEQUENCE) printf("sequence of ");
        cli_print_type(port->type, port->rank, port->shape, port->dimensions);
        puts(port->flags & BRAZEN_PORT_HAS_DEFAULT ? " (has a default)" : "");
    }
}

// What an engine file holds beside its model.
static brazen_status *print_engine(os_mapping file, arena *arena) {
    file_contents contents;
    STATUS_TRY(file_read_table(file, arena, &contents));
    printf("\nengine, of version %" PRIu32 "\n", contents.version);
    const os_mapping options = file_find_part(&contents, FILE_OPTIONS);
    const char *word = arena_copy_text(arena, (const char *)options.bytes, options.size);
    STATUS_TRY_MEMORY(word);
    for (const char *end = word + options.size; word + strlen(word) + 1 < end;) {
        printf("  ");
        cli_print_column(word, NAME_COLUMN);
        word += strlen(word) + 1;
        cli_print_text(stdout, word);
        putchar('\n');
        word += strlen(word);
        if (word < end) word++;
    }
    for (const file_part *part = contents.parts; part < contents.parts + contents.part_count;
         part++)
        if (part->row.kind == FILE_KERNELS)
            printf("  %-*ssm_%" PRIu32 "\n", NAME_COLUMN, "stored kernels", part->row.architecture);
    return NULL;
}

static brazen_status *print_model(const model *model, arena *arena) {
    print_origin(model);
    if (model->engine_file.size) STATUS_TRY(print_engine(model->engine_file, arena));
    print_ports("inputs", model->graph.inputs, model->graph.input_count);
    print_ports("outputs", model->graph.outputs, model->graph.output_count);
    return cli_print_operators(model, arena);
}

// Shapes and branches may depend on values, so it takes a run to know the kernels.
static brazen_status *print_kernels(cli_session *session, model *model) {
    STATUS_TRY(cli_session_create(session, model, session->call->operands[0]));
    STATUS_TRY(cli_feed_files(session));
    STATUS_TRY(cli_feed_random(session));
    context_report report;
    STATUS_TRY(context_profile(session->context, session->call->arena, &report));
    printf("\non %s, %s\n", brazen_engine_property(session->engine, "device"),
           brazen_engine_property(session->engine, "device_name"));
    cli_print_profile(stdout, "", &report);
    return NULL;
}

static brazen_status *inspect(const cli_call *call) {
    model *model;
    STATUS_TRY(engine_read_model(call->operands[0], call->options, &model));
    brazen_status *status = print_model(model, call->arena);
    if (status || !(cli_value(call, "--shapes") || cli_value(call, "--input"))) {
        model_destroy(model);
        return status;
    }
    cli_session session = {.call = call};
    status = print_kernels(&session, model);
    cli_session_close(&session);
    return status;
}

const cli_command cli_inspect = {
    .name = "inspect",
    .summary = "show a model's inputs, outputs, operators and kernels",
    .operands = {"MODEL"},
    .description = "Shows a model's inputs, outputs and operators. With --shapes or --input, it "
                   "also runs\nthe model once, and shows the kernels and their memory.",
    .example = "brazen inspect model.onnx --shapes input:1x3x480x720",
    .options = (const cli_option[]){CLI_SHAPES_OPTION, CLI_INPUT_OPTION, {0}},
    .run = inspect,
};
