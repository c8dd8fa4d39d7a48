// bookend as a ggml backend, for apps that link it. Apps that load it through GGML_BACKEND_PATH need no header.

#ifndef GGML_BOOKEND_H
#define GGML_BOOKEND_H

#include "bookend.h"
#include "ggml-backend.h"
#include "llama.h"

#ifdef __cplusplus
extern "C" {
#endif

// Give this to ggml_backend_register before a model is loaded.
GGML_BACKEND_API ggml_backend_reg_t ggml_backend_bookend_reg(void);

// The two halves of bookend_llama_next, for an app that decodes in some other way. Between them, this thread decodes
// one batch that has one output. `logits` are the `count` that llama.cpp then has for it; null ends the draw with no
// token. Beginning a draw gives up the logits of the last one.
GGML_BACKEND_API void ggml_bookend_begin_draw(BookendSampler *sampler);
GGML_BACKEND_API BookendStatus ggml_bookend_end_draw(const float *logits, size_t count, uint32_t *token);

// Between the halves: the tokens that this draw must not give, as llama_vocab_get_suppress_tokens lists them.
GGML_BACKEND_API void ggml_bookend_suppress(const llama_token *tokens, size_t count);

// After the decode: whether the backend has kept the hidden state. If so, the draw can end from that, with no call for
// llama.cpp's logits, which would compute them.
GGML_BACKEND_API bool ggml_bookend_has_state(void);
GGML_BACKEND_API BookendStatus ggml_bookend_end_draw_from_state(uint32_t *token);

// What bookend_llama_next can return, beside the codes of llama_decode.
enum {
    BOOKEND_LLAMA_NOT_ONE_OUTPUT = -100,
    // bookend_last_error says why. The batch has been decoded.
    BOOKEND_LLAMA_NO_TOKEN = -101,
    // The sequence has a sampler in llama.cpp's graph, which has filtered the logits. The batch has been decoded.
    BOOKEND_LLAMA_SAMPLED_IN_GRAPH = -102,
};

// Decodes a batch that has one output, as llama_decode does, and draws the token after it. It returns 0 if all went
// well.
//
// Where the backend has the head, and knows all that the graph does with its product, it screens if that is faster,
// and llama.cpp's logits are computed only if the app asks for them. Elsewhere, as with a LoRA on the head, it draws
// from those. The model's suppressed tokens are never drawn; for a llama.cpp that has no such list, define
// BOOKEND_LLAMA_SUPPRESSES_NONE.
static inline int32_t bookend_llama_next(struct llama_context *context, struct llama_batch batch,
                                         BookendSampler *sampler, llama_token *token) {
    int32_t outputs = batch.logits ? 0 : 1;
    for (int32_t at = 0; batch.logits && at < batch.n_tokens; at++) {
        outputs += batch.logits[at] != 0;
    }
    if (outputs != 1) {
        return BOOKEND_LLAMA_NOT_ONE_OUTPUT;
    }
    const struct llama_vocab *vocab = llama_model_get_vocab(llama_get_model(context));
    ggml_bookend_begin_draw(sampler);
#ifndef BOOKEND_LLAMA_SUPPRESSES_NONE
    int32_t suppressed_count = 0;
    const llama_token *suppressed = llama_vocab_get_suppress_tokens(vocab, &suppressed_count);
    ggml_bookend_suppress(suppressed, (size_t)suppressed_count);
#endif
    int32_t code = llama_decode(context, batch);
    uint32_t drawn;
    BookendStatus status;
    if (code == 0 && ggml_bookend_has_state()) {
        status = ggml_bookend_end_draw_from_state(&drawn);
    } else {
        if (code == 0 && llama_get_sampled_logits_ith(context, -1)) {
            code = BOOKEND_LLAMA_SAMPLED_IN_GRAPH;
        }
        const float *logits = code == 0 ? llama_get_logits_ith(context, -1) : NULL;
        status = ggml_bookend_end_draw(logits, (size_t)llama_vocab_n_tokens(vocab), &drawn);
    }
    if (status != BOOKEND_STATUS_OK) {
        return code == 0 ? BOOKEND_LLAMA_NO_TOKEN : code;
    }
    *token = (llama_token)drawn;
    return 0;
}

#ifdef __cplusplus
}
#endif

#endif
