#include "draw.h"

#include <utility>
#include <vector>

#include "buffer.h"
#include "ggml-bookend.h"
#include "head.h"

namespace {

struct Kept {
    // It owns the vocabulary.
    std::shared_ptr<Head> head;
    const BookendVocabulary *vocabulary;
    std::vector<float> state;
    Workers *workers;
};

// llama_decode computes its graphs on the thread that calls it.
thread_local BookendSampler *drawing_sampler = nullptr;
thread_local std::optional<Kept> kept;

// Logits are a head one weight wide, whose state is a one.
BookendStatus draw_from_logits(const float *logits, size_t count, BookendSampler *sampler, uint32_t *token) {
    const Options options(bookend_options_new());
    bookend_options_set(options.get(), "device", "cpu");
    bookend_options_set(options.get(), "threads", "1");
    const Vocabulary vocabulary = load_head(logits, GGML_TYPE_F32, count, 1, {}, options.get());
    const float one = 1;
    return vocabulary ? bookend_sample(vocabulary.get(), &one, sampler, token) : BOOKEND_STATUS_INPUT;
}

} // namespace

bool keep_for_draw(const Output &output, Workers &workers) {
    if (!drawing_sampler) {
        return false;
    }
    const ggml_tensor *state = output.logits.product->src[1];
    const float *values = static_cast<const float *>(state->data);
    std::shared_ptr<Head> head = head_of(output.logits.product->src[0]);
    const BookendVocabulary *screened = head->screened(output.logits.finishing, drawing_sampler);
    const BookendVocabulary *vocabulary = screened ? screened : head->scanned(output.logits.finishing);
    if (!vocabulary) {
        return false;
    }
    kept = Kept{std::move(head), vocabulary, {values, values + state->ne[0]}, &workers};
    return true;
}

void forget_kept_state() {
    kept.reset();
}

void ggml_bookend_begin_draw(BookendSampler *sampler) {
    drawing_sampler = sampler;
    kept.reset();
}

BookendStatus ggml_bookend_end_draw(const float *logits, size_t count, uint32_t *token) {
    BookendSampler *sampler = std::exchange(drawing_sampler, nullptr);
    const std::optional<Kept> draw = std::exchange(kept, std::nullopt);
    if (!draw || !logits) {
        return draw_from_logits(logits, count, sampler, token);
    }
    const Workers::Lease lease(*draw->workers);
    return bookend_sample(draw->vocabulary, draw->state.data(), sampler, token);
}
