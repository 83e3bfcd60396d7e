// Continues a text with a language model, and prints the tokens as they come.
//
//     cc examples/generate.c -Iinclude -Lbuild -lbrazen -Wl,-rpath,build -o generate
//     ./generate phi4-int4 'The capital of France is' max_length=40
#include <stdio.h>
#include <string.h>

#include <brazen.h>

static brazen_status *read_prompt(brazen_tokenizer *tokenizer, brazen_generator *generator,
                                  const char *prompt) {
    const int32_t *tokens;
    size_t count;
    brazen_status *status = brazen_tokenizer_encode(tokenizer, prompt, strlen(prompt),
                                                    BRAZEN_SPECIAL_TOKENS, &tokens, &count);
    return status ? status : brazen_generator_append(generator, tokens, &count);
}

static brazen_status *print_token(brazen_text_stream *stream, int32_t token) {
    const char *text;
    brazen_status *status = brazen_text_stream_decode(stream, token, &text, NULL);
    if (!status) printf("%s", text);
    (void)fflush(stdout);
    return status;
}

static brazen_status *print_answer(const brazen_tokenizer *tokenizer, brazen_generator *generator) {
    brazen_text_stream *stream = NULL;
    brazen_status *status = brazen_text_stream_create(tokenizer, 0, &stream);
    while (!status && !brazen_generator_is_done(generator)) {
        int32_t token;
        status = brazen_generator_next(generator, &token);
        if (!status) status = print_token(stream, token);
    }
    if (!status) status = print_token(stream, -1);
    printf("\n");
    brazen_text_stream_destroy(stream);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: generate FOLDER PROMPT [KEY=VALUE...]\n");
        return 1;
    }
    brazen_tokenizer *tokenizer = NULL;
    brazen_language_model *model = NULL;
    brazen_generator *generator = NULL;
    brazen_status *status = brazen_language_model_open(argv[1], NULL, NULL, &model);
    if (!status) status = brazen_tokenizer_open(argv[1], NULL, &tokenizer);
    if (!status) status = brazen_generator_create(model, (const char *const *)argv + 3, &generator);
    if (!status) status = read_prompt(tokenizer, generator, argv[2]);
    if (!status) status = print_answer(tokenizer, generator);
    brazen_generator_destroy(generator);
    brazen_language_model_destroy(model);
    brazen_tokenizer_destroy(tokenizer);
    if (!status) return 0;
    fprintf(stderr, "%s\n", brazen_status_message(status));
    brazen_status_destroy(status);
    return 1;
}
