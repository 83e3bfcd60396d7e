// `brazen chat`: a conversation, a line at a time.
#include <json-c/json.h>
#include <string.h>

#include "base/os_stream.h"
#include "base/utf8.h"
#include "collective/world.h"
#include "generation.h"
#include "json/document.h"

typedef struct conversation {
    cli_generation generation;
    json_object *messages;
    bool is_typed; // and has no other ranks, which would all have to stop at one token
} conversation;

// Takes `value` over, which may be null for want of memory.
static bool add_member(json_object *object, const char *key, json_object *value) {
    if (object && value && json_object_object_add(object, key, value) == 0) return true;
    json_object_put(value);
    return false;
}

static brazen_status *add_message(conversation *chat, const char *role, const char *content,
                                  size_t size) {
    STATUS_TRY_MEMORY(content);
    const size_t valid = utf8_valid_size((span){content, size});
    if (valid < size)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the %s message is no UTF-8 at byte %zu; convert it to UTF-8", role,
                             valid);
    json_object *message = json_object_new_object();
    if (size <= INT32_MAX && add_member(message, "role", json_object_new_string(role)) &&
        add_member(message, "content", json_object_new_string_len(content, (int)size)) &&
        json_object_array_add(chat->messages, message) == 0)
        return NULL;
    json_object_put(message);
    return status_no_memory();
}

// The whole chat is rendered anew, as a template may change earlier turns. What stays is cached.
static brazen_status *reply(conversation *chat, arena *scratch) {
    cli_generation *generation = &chat->generation;
    const char *json = json_object_to_json_string_ext(chat->messages, JSON_C_TO_STRING_PLAIN);
    STATUS_TRY_MEMORY(json);
    const char *rendered;
    const int32_t *tokens;
    size_t size, count;
    STATUS_TRY(brazen_tokenizer_render_chat(generation->tokenizer, json, NULL,
                                            BRAZEN_GENERATION_PROMPT, &rendered, &size));
    STATUS_TRY(brazen_tokenizer_encode(generation->tokenizer, rendered, size, 0, &tokens, &count));
    STATUS_TRY(cli_generation_prompt(generation, tokens, count));
    text answer = {.arena = scratch};
    // Someone who types stops an answer with Ctrl-C, and keeps the conversation.
    if (chat->is_typed) os_begin_interruptible();
    brazen_status *status = cli_generation_answer(generation, &answer);
    if (chat->is_typed) os_end_interruptible();
    STATUS_TRY(status);
    return add_message(chat, "assistant", text_string(&answer), answer.length);
}

static brazen_status *read_line(text *line, bool *has_ended) {
    if (os_errors_go_to_terminal()) fputs("> ", stderr);
    (void)fflush(stderr);
    *has_ended = !os_read_line(line);
    if (!ferror(stdin)) return NULL;
    return status_create(BRAZEN_FILE_ERROR, "cannot read standard input; check what it comes from");
}

// A blank line is no turn.
static brazen_status *take_turn(conversation *chat, arena *scratch, bool *is_last) {
    text line = {.arena = scratch};
    STATUS_TRY(
        cli_generation_pass_on(world_leads() ? read_line(&line, is_last) : NULL, &line, is_last));
    span words = utf8_skip_mark(span_of_text(&line));
    if (words.size > 0 && words.bytes[words.size - 1] == '\r') words.size--;
    if (words.size == 0) return NULL;
    STATUS_TRY(add_message(chat, "user", words.bytes, words.size));
    return reply(chat, scratch);
}

static brazen_status *converse(conversation *chat) {
    STATUS_TRY_MEMORY(chat->messages = json_object_new_array());
    const char *system = cli_value(chat->generation.call, "--system");
    if (system) STATUS_TRY(add_message(chat, "system", system, strlen(system)));
    STATUS_TRY(cli_generation_join(&chat->generation));
    STATUS_TRY(cli_generation_open(&chat->generation));
    for (bool is_last = false; !is_last;) {
        arena scratch = {0};
        brazen_status *status = take_turn(chat, &scratch, &is_last);
        arena_release(&scratch);
        STATUS_TRY(status);
    }
    if (os_errors_go_to_terminal() && world_leads()) fputc('\n', stderr);
    return NULL;
}

static brazen_status *run_chat(const cli_call *call) {
    conversation chat = {{.call = call},
                         .is_typed = os_input_is_terminal() && world_own_rank() < 0};
    brazen_status *status = converse(&chat);
    cli_generation_close(&chat.generation);
    json_object_put(chat.messages);
    return status;
}

const cli_command cli_chat = {
    .name = "chat",
    .summary = "talk to a language model",
    .operands = {"FOLDER"},
    .description = "Answers each line of standard input, in one conversation, until that ends.",
    .example = "brazen chat phi4-int4 --system 'Answer briefly.'",
    .options =
        (const cli_option[]){
            {"--system", "TEXT", "what the model is told first"},
            CLI_GENERATION_OPTIONS,
            {0},
        },
    .run = run_chat,
};
