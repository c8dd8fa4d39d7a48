#include "draw.h"

#include <utility>
#include <vector>

#include "buffer.h"
#include "ggml-bookend.h"
#include "head.h"

namespace {

struct Kept {
    std::shared_ptr<Head> head;
    Finishing finishing;
    std::vector<float> state;
    Workers *workers;
};

// llama_decode computes its graphs on the thread that calls it.
thread_local bool is_drawing = false;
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
    if (!is_drawing) {
        return false;
    }
    const ggml_tensor *state = output.logits.product->src[1];
    const float *values = static_cast<const float *>(state->data);
    std::shared_ptr<Head> head = head_of(output.logits.product->src[0]);
    // The logits can be skipped only if there is sure to be something to draw from.
    if (!head->scanned(output.logits.finishing)) {
        return false;
    }
    kept = Kept{std::move(head), output.logits.finishing, {values, values + state->ne[0]}, &workers};
    return true;
}

void forget_kept_state() {
    kept.reset();
}

void ggml_bookend_begin_draw() {
    is_drawing = true;
    kept.reset();
}

BookendStatus ggml_bookend_end_draw(const float *logits, size_t count, BookendSampler *sampler, uint32_t *token) {
    is_drawing = false;
    const std::optional<Kept> draw = std::exchange(kept, std::nullopt);
    if (!draw || !logits || !sampler) {
        return draw_from_logits(logits, count, sampler, token);
    }
    const Workers::Lease lease(*draw->workers);
    const BookendVocabulary *screened = draw->head->screened(draw->finishing, sampler);
    return bookend_sample(screened ? screened : draw->head->scanned(draw->finishing), draw->state.data(), sampler,
                          token);
}
