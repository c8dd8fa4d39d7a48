// Continues a prompt with llama.cpp's layers and bookend's screened draw: screened MODEL.gguf PROMPT

#include <cstdio>
#include <cstring>
#include <vector>

#include "ggml-bookend.h"
#include "llama-cpp.h"

constexpr int TOKENS = 48;

static int fail(const char *cause) {
    std::fprintf(stderr, "%s\n", cause);
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        return fail("usage: screened MODEL.gguf PROMPT");
    }
    ggml_backend_load_all();
    ggml_backend_register(ggml_backend_bookend_reg());
    const llama_model_ptr model(llama_model_load_from_file(argv[1], llama_model_default_params()));
    const llama_context_ptr context(model ? llama_init_from_model(model.get(), llama_context_default_params())
                                          : nullptr);
    if (!context) {
        return fail("the model did not load");
    }
    const llama_vocab *vocab = llama_model_get_vocab(model.get());
    const int length = std::strlen(argv[2]);
    std::vector<llama_token> ids(length + 2);
    ids.resize(llama_tokenize(vocab, argv[2], length, ids.data(), ids.size(), true, true));

    BookendSampler *sampler = bookend_sampler_new(7);
    bookend_sampler_set_filters(sampler, 0.8f, 40, 0.95f, 0.05f);
    int32_t code = 0;
    for (int step = 0; step < TOKENS; step++) {
        llama_token token;
        code = bookend_llama_next(context.get(), llama_batch_get_one(ids.data(), ids.size()), sampler, &token);
        if (code != 0 || llama_vocab_is_eog(vocab, token)) {
            break;
        }
        char piece[256];
        std::printf("%.*s", llama_token_to_piece(vocab, token, piece, sizeof piece, 0, false), piece);
        ids = {token};
    }
    bookend_sampler_free(sampler);
    std::puts("");
    return code == 0 ? 0 : fail(code == BOOKEND_LLAMA_NO_TOKEN ? bookend_last_error() : "decoding failed");
}
