// Finds a folder's chat template, and gives it what transformers would.
#include <limits.h>

#include "base/utf8.h"
#include "jinja/render.h"
#include "model/folder.h"
#include "tokenizer/tokenizer.h"

enum { DEEPEST_JSON = 128 };

typedef struct tokenizer_chat {
    span usual, for_tools;      // templates; null bytes where there is none
    jinja_value special_tokens; // a dict, with such as "bos_token"
} chat;

// --- Reading the folder ---

static void read_special_tokens(jinja *state, chat *chat, json_document *json) {
    json_object_iter member;
    json_object_object_foreachC(json->root, member) {
        const char *ending = strrchr(member.key, '_');
        json_object *content = member.val;
        if (json_object_is_type(content, json_type_object))
            content = json_member(json, content, "content", json_type_string);
        if (!ending || strcmp(ending, "_token") != 0 ||
            !json_object_is_type(content, json_type_string))
            continue;
        const char *name = arena_copy_string(state->arena, member.key);
        if (name)
            jinja_put(state, chat->special_tokens, jinja_word(name),
                      jinja_from_json(state, content));
        else
            jinja_fail_with(state, status_no_memory());
    }
}

// It is one template, or a list of those with names.
static void read_templates(chat *chat, json_document *json, arena *arena) {
    json_object *member = json_object_object_get(json->root, "chat_template");
    if (!json_object_is_type(member, json_type_array)) {
        if (member) chat->usual = json_copy_text(json, json->root, "chat_template", arena);
        return;
    }
    for (size_t index = 0; index < json_length(member); index++) {
        json_object *item = json_object_array_get_idx(member, index);
        const char *name = json_string(json, item, "name", "");
        if (strcmp(name, "default") == 0)
            chat->usual = json_copy_text(json, item, "template", arena);
        if (strcmp(name, "tool_use") == 0)
            chat->for_tools = json_copy_text(json, item, "template", arena);
    }
}

static brazen_status *read_template_file(model *files, const char *folder, const char *name,
                                         arena *arena, span *source) {
    if (!folder_has_file(folder, name)) return NULL;
    STATUS_TRY(folder_map_text(files, folder, name, &(const char *){NULL}, source));
    STATUS_TRY_MEMORY(source->bytes = arena_copy_text(arena, source->bytes, source->size));
    return NULL;
}

brazen_status *tokenizer_read_chat(brazen_tokenizer *tokenizer, model *files, const char *folder) {
    static const char *const names[] = {"special_tokens_map.json", "tokenizer_config.json"};
    jinja state = {&tokenizer->arena};
    chat *chat = tokenizer->chat = ARENA_NEW(state.arena, struct tokenizer_chat, 1);
    STATUS_TRY_MEMORY(chat);
    chat->special_tokens = jinja_container(&state, JINJA_DICT);
    for (size_t index = 0; index < ARRAY_COUNT(names) && !state.status; index++) {
        if (!folder_has_file(folder, names[index])) continue;
        json_document json = json_open(files, folder, names[index]);
        if (!json.status) read_special_tokens(&state, chat, &json);
        if (!json.status) read_templates(chat, &json, state.arena);
        jinja_fail_with(&state, json_close(&json));
    }
    STATUS_TRY(state.status);
    STATUS_TRY(read_template_file(files, folder, "chat_template.jinja", state.arena, &chat->usual));
    return read_template_file(files, folder, "additional_chat_templates/tool_use.jinja",
                              state.arena, &chat->for_tools);
}

// --- The variables ---

static jinja_value parse_chat(jinja *state, const char *source) {
    json_tokener *tokener = json_tokener_new_ex(DEEPEST_JSON);
    if (!tokener) return jinja_fail_with(state, status_no_memory());
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    json_object *json =
        json_tokener_parse_ex(tokener, source, (int)MIN(strlen(source) + 1, INT_MAX));
    if (!json)
        jinja_fail_with(state, status_create(BRAZEN_INVALID_ARGUMENT,
                                             "the chat's JSON is broken at byte %zu; mend it",
                                             json_tokener_get_parse_end(tokener)));
    const jinja_value value = jinja_from_json(state, json);
    json_object_put(json);
    json_tokener_free(tokener);
    return value;
}

static jinja_value member_of(jinja *state, jinja_value dict, const char *name) {
    const jinja_value *found = jinja_find(state, dict, jinja_word(name));
    return found ? *found : JINJA_NOTHING;
}

static void put_all(jinja *state, jinja_value dict, jinja_value others, bool keeps_nulls) {
    for (size_t index = 0; !state->status && index < others.items->count; index += 2)
        if (keeps_nulls || jinja_is_given(others.items->values[index + 1]))
            jinja_put(state, dict, others.items->values[index], others.items->values[index + 1]);
}

// A message loses its nulls, and has its reasoning under each name that templates read.
static jinja_value tidy_message(jinja *state, jinja_value message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    jinja_value reasoning = JINJA_NOTHING;
    for (size_t index = 0; index < ARRAY_COUNT(names) && !jinja_is_given(reasoning); index++)
        reasoning = member_of(state, message, names[index]);
    const jinja_value tidy = jinja_container(state, JINJA_DICT);
    if (jinja_is_given(reasoning)) jinja_put(state, tidy, jinja_word("thinking"), reasoning);
    put_all(state, tidy, message, false);
    if (jinja_is_given(reasoning))
        jinja_put(state, tidy, jinja_word("reasoning_content"), reasoning);
    return tidy;
}

static void tidy_messages(jinja *state, jinja_value messages) {
    bool is_right = messages.kind == JINJA_LIST;
    for (size_t index = 0; is_right && !state->status && index < messages.items->count; index++) {
        jinja_value *message = &messages.items->values[index];
        is_right = message->kind == JINJA_DICT;
        if (is_right) *message = tidy_message(state, *message);
    }
    if (!is_right)
        jinja_fail_with(state, status_create(BRAZEN_INVALID_ARGUMENT,
                                             "the messages are no list of objects; write them as "
                                             "[{\"role\": \"user\", \"content\": \"Hello\"}]"));
}

static jinja_value make_variables(jinja *state, const chat *chat, jinja_value given,
                                  int32_t flags) {
    const jinja_value variables = jinja_container(state, JINJA_DICT), none = {JINJA_NONE};
    put_all(state, variables, chat->special_tokens, true);
    jinja_put(state, variables, jinja_word("tools"), none);
    jinja_put(state, variables, jinja_word("documents"), none);
    jinja_put(state, variables, jinja_word("add_generation_prompt"),
              jinja_boolean(flags & BRAZEN_GENERATION_PROMPT));
    if (given.kind == JINJA_DICT)
        put_all(state, variables, given, true);
    else
        jinja_put(state, variables, jinja_word("messages"), given);
    tidy_messages(state, member_of(state, variables, "messages"));
    return variables;
}

brazen_status *brazen_tokenizer_render_chat(brazen_tokenizer *tokenizer, const char *chat,
                                            const char *chat_template, int32_t flags,
                                            const char **text, size_t *size) {
    if (!tokenizer || !chat || !text) return tokenizer_null_argument();
    arena_release(&tokenizer->rendered);
    jinja state = {&tokenizer->rendered};
    const jinja_value variables = make_variables(
        &state, tokenizer->chat, parse_chat(&state, utf8_skip_mark(span_of(chat)).bytes), flags);
    const bool has_tools = jinja_is_given(member_of(&state, variables, "tools"));
    STATUS_TRY(state.status);
    span source = has_tools && tokenizer->chat->for_tools.bytes ? tokenizer->chat->for_tools
                                                                : tokenizer->chat->usual;
    if (chat_template) source = utf8_skip_mark(span_of(chat_template));
    if (!source.bytes)
        return status_create(BRAZEN_INVALID_MODEL,
                             "the tokenizer has no chat template; give one, or save it as "
                             "chat_template.jinja in the model's folder");
    struct text output = {.arena = state.arena};
    jinja_render(&state, source, variables, &output);
    STATUS_TRY_AT(state.status, "the chat template");
    return tokenizer_give_text(&output, text, size);
}
