// From ids to text. A whole text is decoded as a stream is.
#include <ctype.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "tokenizer/tokenizer.h"

static const char replacement_character[] = "\xEF\xBF\xBD";

// --- Reading. Only such sequences are taken as do what `tokenizer_decoder` does. ---

static bool takes_next(json_document *json, json_object *stage, bool is_in_order) {
    if (!is_in_order)
        tokenizer_refuse(json, "this use of the decoder '%s'",
                         json_string(json, stage, "type", ""));
    return is_in_order;
}

static bool is_unset(const tokenizer_decoder *decoder) {
    return !decoder->mark.size && !decoder->falls_back && !decoder->is_fused;
}

static void read_replace(void *self, json_document *json, json_object *stage) {
    brazen_tokenizer *tokenizer = self;
    tokenizer_decoder *decoder = &tokenizer->decoder;
    json_object *choice = json_member(json, stage, "pattern", json_type_object);
    const span mark = json_copy_text(json, choice, "String", &tokenizer->arena);
    if (!takes_next(json, stage, is_unset(decoder) && mark.size)) return;
    decoder->mark = mark;
    decoder->replacement = json_copy_text(json, stage, "content", &tokenizer->arena);
}

static void read_metaspace(void *self, json_document *json, json_object *stage) {
    brazen_tokenizer *tokenizer = self;
    tokenizer_decoder *decoder = &tokenizer->decoder;
    if (!takes_next(json, stage, is_unset(decoder))) return;
    decoder->mark = json_copy_text(json, stage, "replacement", &tokenizer->arena);
    decoder->replacement = span_of(" ");
    decoder->drops_first_marks = strcmp(tokenizer_prepend_scheme(json, stage), "never") != 0;
}

static void read_byte_fallback(void *self, json_document *json, json_object *stage) {
    tokenizer_decoder *decoder = &((brazen_tokenizer *)self)->decoder;
    decoder->falls_back = takes_next(json, stage, !decoder->is_fused);
}

static void read_byte_level(void *self, json_document *json, json_object *stage) {
    tokenizer_decoder *decoder = &((brazen_tokenizer *)self)->decoder;
    decoder->spells_bytes = decoder->is_fused = takes_next(json, stage, is_unset(decoder));
}

static void read_fuse(void *self, json_document *json, json_object *stage) {
    (void)json, (void)stage;
    ((brazen_tokenizer *)self)->decoder.is_fused = true;
}

static void read_strip(void *self, json_document *json, json_object *stage) {
    brazen_tokenizer *tokenizer = self;
    tokenizer_decoder *decoder = &tokenizer->decoder;
    const bool strips_end = json_object_get_int(json_member(json, stage, "stop", json_type_int));
    const span content = json_copy_text(json, stage, "content", &tokenizer->arena);
    const bool is_plain = !decoder->strip_count && !strips_end && content.size > 0;
    if (!takes_next(json, stage, decoder->is_fused && is_plain)) return;
    decoder->stripped = content;
    decoder->strip_count = json_object_get_int(json_member(json, stage, "start", json_type_int));
}

void tokenizer_read_decoder(brazen_tokenizer *tokenizer, json_document *json) {
    static const tokenizer_stage_type types[] = {
        {"Replace", read_replace},
        {"Metaspace", read_metaspace},
        {"ByteFallback", read_byte_fallback},
        {"ByteLevel", read_byte_level},
        {"Fuse", read_fuse},
        {"Strip", read_strip},
    };
    static const tokenizer_stage_kind kind = {"decoder", "decoders", types, ARRAY_COUNT(types)};
    tokenizer->decoder.adds_spaces = !json_member(json, json->root, kind.key, json_type_object);
    tokenizer_read_stages(json, &kind, tokenizer);
}

// --- Decoding ---

struct brazen_text_stream {
    arena arena;
    const brazen_tokenizer *tokenizer;
    int32_t flags;
    bool is_eager; // gives fallback bytes once they are a character, though more may spoil the run
    bool has_begun;
    int64_t strips_left;
    text held, result; // bytes that are not yet characters, and what is
};

static void give(brazen_text_stream *stream, span characters) {
    const span stripped = stream->tokenizer->decoder.stripped;
    for (; stream->strips_left > 0 && characters.size; stream->strips_left--) {
        if (span_starts_with(characters, stripped))
            characters = span_from(characters, stripped.size);
        else
            stream->strips_left = 0;
    }
    span_append(&stream->result, characters);
}

static bool lacks_memory(const brazen_text_stream *stream) {
    return stream->held.failed || stream->result.failed;
}

// A run of fallback bytes is text as a whole, or else each of them is broken.
static void release_run(brazen_text_stream *stream) {
    const span run = span_of_text(&stream->held);
    if (utf8_valid_size(run) == run.size)
        give(stream, run);
    else
        for (size_t index = 0; index < run.size; index++)
            give(stream, span_of(replacement_character));
    stream->held.length = 0;
}

// Gives all but a last character that more bytes could complete.
static void release_characters(brazen_text_stream *stream, bool is_last) {
    span bytes = span_of_text(&stream->held);
    while (bytes.size) {
        bool is_whole;
        const size_t size = utf8_measure(bytes, &is_whole);
        if (!is_whole && size == bytes.size && !is_last) break;
        give(stream, is_whole ? span_between(bytes, 0, size) : span_of(replacement_character));
        bytes = span_from(bytes, MAX(size, 1));
    }
    if (lacks_memory(stream)) return; // the held bytes stay, for another attempt
    if (bytes.size) memmove(stream->held.characters, bytes.bytes, bytes.size);
    stream->held.length = bytes.size;
}

// An added token may have characters that stand for no byte. Then it is plain text.
static void add_spelled_bytes(brazen_text_stream *stream, span spelling) {
    const size_t before = stream->held.length;
    int byte = 0;
    for (span rest = spelling;
         rest.size && (byte = tokenizer_character_byte(utf8_take_first(&rest))) >= 0;)
        text_append_bytes(&stream->held, &(uint8_t){(uint8_t)byte}, 1);
    if (byte < 0) {
        stream->held.length = before;
        span_append(&stream->held, spelling);
    }
    release_characters(stream, false);
}

static bool add_fallback_byte(brazen_text_stream *stream, span spelling) {
    if (spelling.size != strlen("<0x00>") || !span_starts_with(spelling, span_of("<0x")) ||
        spelling.bytes[5] != '>' || !isxdigit((unsigned char)spelling.bytes[3]) ||
        !isxdigit((unsigned char)spelling.bytes[4]))
        return false;
    text_append_bytes(&stream->held, &(uint8_t){(uint8_t)strtol(spelling.bytes + 3, NULL, 16)}, 1);
    bool is_whole;
    utf8_measure(span_of_text(&stream->held), &is_whole);
    if (is_whole && stream->is_eager) release_run(stream);
    return true;
}

static void add_characters(brazen_text_stream *stream, span spelling) {
    const tokenizer_decoder *decoder = &stream->tokenizer->decoder;
    release_run(stream);
    if (decoder->adds_spaces && stream->has_begun) give(stream, span_of(" "));
    for (span found; decoder->mark.size && (found = span_find(spelling, 0, decoder->mark)).bytes;) {
        const size_t start = (size_t)(found.bytes - spelling.bytes);
        give(stream, span_between(spelling, 0, start));
        if (stream->has_begun || !decoder->drops_first_marks) give(stream, decoder->replacement);
        spelling = span_from(spelling, start + found.size);
    }
    give(stream, spelling);
}

static void add_token(brazen_text_stream *stream, int32_t id) {
    const brazen_tokenizer *tokenizer = stream->tokenizer;
    if (id < 0 || (size_t)id >= tokenizer->entry_count) return;
    const tokenizer_entry *entry = &tokenizer->entries[id];
    if (!entry->spelling.bytes || (entry->is_special && !(stream->flags & BRAZEN_SPECIAL_TOKENS)))
        return;
    if (tokenizer->decoder.spells_bytes)
        add_spelled_bytes(stream, entry->spelling);
    else if (!tokenizer->decoder.falls_back || !add_fallback_byte(stream, entry->spelling))
        add_characters(stream, entry->spelling);
    stream->has_begun = true;
}

static void finish_text(brazen_text_stream *stream) {
    if (stream->tokenizer->decoder.spells_bytes)
        release_characters(stream, true);
    else
        release_run(stream);
    stream->has_begun = false;
    stream->strips_left = stream->tokenizer->decoder.strip_count;
}

static void begin_stream(brazen_text_stream *stream, const brazen_tokenizer *tokenizer,
                         int32_t flags, arena *arena) {
    stream->tokenizer = tokenizer;
    stream->flags = flags;
    stream->strips_left = tokenizer->decoder.strip_count;
    stream->held = stream->result = (text){.arena = arena};
}

brazen_status *tokenizer_give_text(const text *result, const char **characters, size_t *size) {
    STATUS_TRY_MEMORY(text_string(result));
    *characters = span_of_text(result).bytes;
    if (size) *size = result->length;
    return NULL;
}

brazen_status *brazen_tokenizer_decode(brazen_tokenizer *tokenizer, const int32_t *ids,
                                       size_t count, int32_t flags, const char **text,
                                       size_t *size) {
    if (!tokenizer || (!ids && count) || !text) return tokenizer_null_argument();
    arena_release(&tokenizer->decoded);
    brazen_text_stream stream = {0};
    begin_stream(&stream, tokenizer, flags, &tokenizer->decoded);
    for (size_t index = 0; index < count; index++) add_token(&stream, ids[index]);
    finish_text(&stream);
    STATUS_TRY_MEMORY(text_string(&stream.held));
    return tokenizer_give_text(&stream.result, text, size);
}

brazen_status *brazen_text_stream_create(const brazen_tokenizer *tokenizer, int32_t flags,
                                         brazen_text_stream **stream) {
    if (!tokenizer || !stream) return tokenizer_null_argument();
    arena arena = {.allocator = tokenizer->arena.allocator};
    STATUS_TRY_MEMORY(*stream = ARENA_NEW(&arena, brazen_text_stream, 1));
    **stream = (brazen_text_stream){arena, .is_eager = true};
    begin_stream(*stream, tokenizer, flags, &(*stream)->arena);
    return NULL;
}

void brazen_text_stream_destroy(brazen_text_stream *stream) {
    if (stream) arena_release(&stream->arena);
}

brazen_status *brazen_text_stream_decode(brazen_text_stream *stream, int32_t id, const char **text,
                                         size_t *size) {
    if (!stream || !text) return tokenizer_null_argument();
    stream->result.length = 0;
    brazen_text_stream before = *stream;
    if (id == TOKENIZER_NO_ID)
        finish_text(stream);
    else
        add_token(stream, id);
    if (!lacks_memory(stream)) return tokenizer_give_text(&stream->result, text, size);
    before.arena = stream->arena;
    *stream = before;
    return status_no_memory();
}
