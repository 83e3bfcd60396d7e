// An input is a tokenizer's folder with its chat template, a "text" to encode, and a "chat".
#include "base/utf8.h"
#include "fuzz.h"

enum { IDS_TO_DECODE = 16 };

static void check_text(const char *text, size_t size) {
    FUZZ_CHECK(utf8_valid_size((span){text, size}) == size && text[size] == '\0');
}

static void stream_ids(const brazen_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    brazen_text_stream *stream;
    if (!fuzz_succeeds(brazen_text_stream_create(tokenizer, 0, &stream))) return;
    for (size_t index = 0; index <= count; index++) {
        const int32_t id = index < count ? ids[index] : -1;
        const char *text;
        size_t size;
        if (fuzz_succeeds(brazen_text_stream_decode(stream, id, &text, &size)))
            check_text(text, size);
    }
    brazen_text_stream_destroy(stream);
}

static void decode(brazen_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    const char *text;
    size_t size;
    if (fuzz_succeeds(
            brazen_tokenizer_decode(tokenizer, ids, count, BRAZEN_SPECIAL_TOKENS, &text, &size)))
        check_text(text, size);
    stream_ids(tokenizer, ids, count);
}

// A model may give any ids, so the text's first bytes are decoded as ids too.
static void encode(brazen_tokenizer *tokenizer, span text) {
    const int32_t *ids;
    size_t count;
    if (fuzz_succeeds(brazen_tokenizer_encode(tokenizer, text.bytes, text.size,
                                              BRAZEN_SPECIAL_TOKENS, &ids, &count)))
        decode(tokenizer, ids, count);
    int32_t others[IDS_TO_DECODE] = {0};
    for (size_t index = 0; index < MIN(text.size, IDS_TO_DECODE); index++)
        others[index] = text.bytes[index] % 64;
    decode(tokenizer, others, IDS_TO_DECODE);
}

static void render(brazen_tokenizer *tokenizer, const char *chat) {
    const char *text;
    size_t size;
    if (fuzz_succeeds(brazen_tokenizer_render_chat(tokenizer, chat, NULL, BRAZEN_GENERATION_PROMPT,
                                                   &text, &size)))
        check_text(text, size);
}

void fuzz_one(span input, arena *arena) {
    (void)arena;
    fuzz_add_file(FUZZ_FOLDER "/tokenizer.json",
                  span_of("{\"model\": {\"type\": \"BPE\", \"vocab\": {}, \"merges\": []}}"));
    fuzz_unpack_folder(input, NULL);
    brazen_tokenizer *tokenizer;
    if (!fuzz_succeeds(brazen_tokenizer_open(FUZZ_FOLDER, fuzz_options(NULL), &tokenizer))) return;
    const span text = fuzz_file("text");
    const char *chat = fuzz_file_text("chat");
    if (text.bytes) encode(tokenizer, text);
    if (chat) render(tokenizer, chat);
    brazen_tokenizer_destroy(tokenizer);
}
