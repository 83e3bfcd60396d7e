#include "tokenizer/tokenizer.h"

#include "base/format.h"
#include "base/utf8.h"
#include "engine/options.h"
#include "model/folder.h"
#include "tokenizer/tables.h"

// --- The model ---

brazen_status *tokenizer_add_token(brazen_tokenizer *tokenizer, tokenizer_vocabulary *vocabulary,
                                   tokenizer_token token) {
    tokenizer_token *copy =
        arena_allocate(&tokenizer->arena, sizeof token + token.spelling.size, 1);
    STATUS_TRY_MEMORY(copy);
    token.spelling.bytes = memcpy(copy + 1, token.spelling.bytes, token.spelling.size);
    *copy = token;
    STATUS_TRY(
        hash_table_put(&vocabulary->tokens, token.spelling.bytes, token.spelling.size, copy));
    tokenizer->entries[token.id].spelling = token.spelling;
    return NULL;
}

static brazen_status *set_tables(brazen_tokenizer *tokenizer, const tokenizer_tables *tables,
                                 size_t added_count, arena *scratch) {
    size_t count = tables->token_count;
    for (size_t index = 0; index < tables->token_count; index++)
        count = MAX(count, (size_t)tables->tokens[index].id + 1);
    tokenizer->entry_count = count + added_count;
    tokenizer->entries = ARENA_NEW(&tokenizer->arena, tokenizer_entry, tokenizer->entry_count);
    STATUS_TRY_MEMORY(tokenizer->entries);
    for (size_t index = 0; index < tables->token_count; index++)
        STATUS_TRY(tokenizer_add_token(tokenizer, &tokenizer->vocabulary, tables->tokens[index]));
    return tokenizer_set_merges(&tokenizer->vocabulary, tables->halves, tables->half_count / 2,
                                scratch);
}

static void check_model(json_document *json, json_object *model, const tokenizer_tables *tables) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const char *type = json_string(json, model, "type", tables->half_count ? "BPE" : "unnamed");
    if (strcmp(type, "BPE") != 0) tokenizer_refuse(json, "a model of the type '%s'", type);
    if (json_object_get_double(json_member(json, model, "dropout", json_type_double)) != 0)
        tokenizer_refuse(json, "dropout");
    for (size_t index = 0; index < ARRAY_COUNT(affixes); index++)
        if (*json_string(json, model, affixes[index], ""))
            tokenizer_refuse(json, "%s", affixes[index]);
}

static void read_model(brazen_tokenizer *tokenizer, json_document *json,
                       const tokenizer_tables *tables, arena *scratch) {
    json_object *model = json_member(json, json->root, "model", json_type_object);
    check_model(json, model, tables);
    const size_t added_count =
        json_length(json_member(json, json->root, "added_tokens", json_type_array));
    if (!json->status) json_fail_with(json, set_tables(tokenizer, tables, added_count, scratch));

    tokenizer_vocabulary *vocabulary = &tokenizer->vocabulary;
    const char *unknown = json_string(json, model, "unk_token", NULL);
    vocabulary->unknown =
        unknown ? tokenizer_vocabulary_id(vocabulary, span_of(unknown)) : TOKENIZER_NO_ID;
    vocabulary->fuses_unknown = json_flag(json, model, "fuse_unk");
    vocabulary->ignores_merges = json_flag(json, model, "ignore_merges");
    const bool falls_back = json_flag(json, model, "byte_fallback");
    for (unsigned byte = 0; byte < ARRAY_COUNT(vocabulary->bytes); byte++) {
        char name[sizeof "<0x00>"];
        format_into(name, sizeof name, "<0x%02X>", byte);
        vocabulary->bytes[byte] =
            falls_back ? tokenizer_vocabulary_id(vocabulary, span_of(name)) : TOKENIZER_NO_ID;
    }
}

// --- The post-processor ---

static void read_template(void *self, json_document *json, json_object *stage) {
    brazen_tokenizer *tokenizer = self;
    json_object *items = json_member(json, stage, "single", json_type_array);
    json_object *specials = json_member(json, stage, "special_tokens", json_type_object);
    if (tokenizer->before.length || tokenizer->after.length)
        tokenizer_refuse(json, "a second TemplateProcessing");
    int texts = 0;
    for (size_t index = 0; index < json_length(items); index++) {
        json_object *item = json_member(json, json_object_array_get_idx(items, index),
                                        "SpecialToken", json_type_object);
        texts += !item;
        if (!item) continue;
        json_object *special =
            json_member(json, specials, json_string(json, item, "id", ""), json_type_object);
        json_object *ids = json_member(json, special, "ids", json_type_array);
        for (size_t place = 0; place < json_length(ids); place++)
            tokenizer_ids_append(texts ? &tokenizer->after : &tokenizer->before,
                                 json_object_get_int(json_object_array_get_idx(ids, place)));
    }
    if (texts != 1)
        tokenizer_refuse(json, "a TemplateProcessing that has the text %d times", texts);
    if (tokenizer->before.failed || tokenizer->after.failed)
        json_fail_with(json, status_no_memory());
}

static const tokenizer_stage_type processors[] = {{"TemplateProcessing", read_template},
                                                  {"ByteLevel"}};
static const tokenizer_stage_kind post_processor = {"post_processor", "processors", processors,
                                                    ARRAY_COUNT(processors)};

// --- Opening ---

static brazen_status *read_folder(brazen_tokenizer *tokenizer, model *files, const char *folder) {
    arena *scratch = &files->arena;
    static const char name[] = "tokenizer.json";
    const char *path;
    STATUS_TRY(folder_find(scratch, folder, name, &path));
    if (os_file_kind_of(path) == OS_MISSING)
        return status_create(
            BRAZEN_FILE_ERROR,
            "there is no '%s'; name a folder that has one, or have transformers "
            "write it: AutoTokenizer.from_pretrained(model).save_pretrained(folder)",
            path);
    span file;
    tokenizer_tables tables;
    STATUS_TRY(folder_map_text(files, folder, name, &path, &file));
    STATUS_TRY_AT(tokenizer_read_tables(file, scratch, &tables), "%s", path);
    json_document json = json_parse(path, tables.rest);
    read_model(tokenizer, &json, &tables, scratch);
    tokenizer_step *late_step = tokenizer_read_steps(&json, &tokenizer->arena, &tokenizer->steps);
    tokenizer_read_added(tokenizer, &json, late_step, scratch);
    tokenizer_read_stages(&json, &post_processor, tokenizer);
    tokenizer_read_decoder(tokenizer, &json);
    STATUS_TRY(json_close(&json));
    return tokenizer_read_chat(tokenizer, files, folder);
}

brazen_status *brazen_tokenizer_open(const char *folder, const brazen_options *options,
                                     brazen_tokenizer **tokenizer) {
    if (!folder || !tokenizer) return tokenizer_null_argument();
    *tokenizer = NULL;
    const arena empty = {.allocator = options_or_defaults(options)->arena.allocator};
    arena first = empty;
    brazen_tokenizer *created = ARENA_NEW(&first, brazen_tokenizer, 1);
    STATUS_TRY_MEMORY(created);
    arena *own = &created->arena;
    *created = (brazen_tokenizer){first,
                                  .vocabulary.tokens.arena = own,
                                  .added.tokens.arena = own,
                                  .before.arena = own,
                                  .after.arena = own,
                                  .encoded = empty,
                                  .decoded = empty,
                                  .rendered = empty};
    model *files = NULL; // which owns the mappings, and all else that only reading needs
    brazen_status *status = model_create(empty.allocator, &files);
    if (!status) status = read_folder(created, files, folder);
    model_destroy(files);
    if (status)
        brazen_tokenizer_destroy(created);
    else
        *tokenizer = created;
    return status;
}

void brazen_tokenizer_destroy(brazen_tokenizer *tokenizer) {
    if (!tokenizer) return;
    arena_release(&tokenizer->encoded);
    arena_release(&tokenizer->decoded);
    arena_release(&tokenizer->rendered);
    arena_release(&tokenizer->arena);
}

// --- Encoding ---

int32_t brazen_tokenizer_id(const brazen_tokenizer *tokenizer, const char *token) {
    if (!tokenizer || !token) return TOKENIZER_NO_ID;
    const int32_t id = tokenizer_vocabulary_id(&tokenizer->added, span_of(token));
    return id >= 0 ? id : tokenizer_vocabulary_id(&tokenizer->vocabulary, span_of(token));
}

brazen_status *brazen_tokenizer_encode(brazen_tokenizer *tokenizer, const char *text, size_t size,
                                       int32_t flags, const int32_t **ids, size_t *count) {
    if (!tokenizer || (!text && size) || !ids || !count) return tokenizer_null_argument();
    const tokenizer_piece whole = {{text, size}, .starts_text = true};
    const size_t valid = utf8_valid_size(whole.characters);
    if (valid < size)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the text is no UTF-8 at byte %zu; convert it to UTF-8", valid);
    arena_release(&tokenizer->encoded);
    const tokenizer_step *first = tokenizer->steps.items;
    tokenizer_run run;
    tokenizer_run_begin(&run, first, first + tokenizer->steps.count, size, &tokenizer->encoded);
    run.vocabulary = &tokenizer->vocabulary;
    if (flags & BRAZEN_SPECIAL_TOKENS) span_append(&run.ids, span_of_text(&tokenizer->before));
    STATUS_TRY(tokenizer_run_from(&run, first, whole, 0, size));
    if (flags & BRAZEN_SPECIAL_TOKENS) span_append(&run.ids, span_of_text(&tokenizer->after));
    STATUS_TRY_MEMORY(text_string(&run.ids));
    *ids = (const int32_t *)run.ids.characters;
    *count = run.ids.length / sizeof **ids;
    return NULL;
}
