#include "draw.h"

#include <atomic>
#include <cmath>
#include <utility>
#include <vector>

#include "buffer.h"
#include "ggml-bookend.h"
#include "head.h"

namespace {

struct Kept {
    State state;
    Context *context;
};

struct Draw {
    uint64_t number = 0;
    BookendSampler *sampler = nullptr;
    std::optional<Kept> kept;
    std::vector<uint32_t> suppressed;
};

std::atomic<uint64_t> draws_begun;
// llama_decode computes its graphs on the thread that calls it.
thread_local Draw current;

// Logits are a head one weight wide, whose state is a one.
BookendStatus draw_from_logits(const float *logits, size_t count, BookendSampler *sampler, uint32_t *token) {
    const Options options(bookend_options_new());
    bookend_options_set(options.get(), "device", "cpu");
    bookend_options_set(options.get(), "threads", "1");
    const Vocabulary vocabulary = load_head(logits, GGML_TYPE_F32, count, 1, {}, options.get());
    const float one = 1;
    return vocabulary ? bookend_sample(vocabulary.get(), &one, sampler, token) : BOOKEND_STATUS_INPUT;
}

BookendStatus sample(const Draw &draw, BookendSampler *sampler, const float *logits, size_t count, uint32_t *token) {
    if (!draw.kept) {
        return draw_from_logits(logits, count, sampler, token);
    }
    const Workers::Lease lease(draw.kept->context->workers);
    return bookend_sample(draw.kept->state.vocabulary, draw.kept->state.values.data(), sampler, token);
}

// The bans go on a copy, as the app may use its sampler with another model.
BookendStatus sample_unsuppressed(const Draw &draw, const float *logits, size_t count, uint32_t *token) {
    const Sampler banning(bookend_sampler_clone(draw.sampler));
    const std::vector<float> bans(draw.suppressed.size(), -INFINITY);
    BookendStatus status = bookend_sampler_set_bias(banning.get(), draw.suppressed.data(), bans.data(), bans.size());
    status = worked(status) ? sample(draw, banning.get(), logits, count, token) : status;
    status = worked(status) ? bookend_sampler_observe(draw.sampler, token, 1) : status;
    return worked(status) ? bookend_sampler_set_step(draw.sampler, bookend_sampler_step(banning.get())) : status;
}

void end_graph() {
    if (current.kept) {
        current.kept->context->deferred.end_graph();
    }
}

BookendStatus finish(const float *logits, size_t count, uint32_t *token) {
    end_graph();
    const Draw draw = std::exchange(current, {});
    return draw.suppressed.empty() ? sample(draw, draw.sampler, logits, count, token)
                                   : sample_unsuppressed(draw, logits, count, token);
}

} // namespace

uint64_t draw_in_progress() {
    return current.number;
}

bool keep_for_draw(const Output &output, Context &context) {
    if (!current.sampler) {
        return false;
    }
    const ggml_tensor *state = output.logits.product->src[1];
    const float *values = static_cast<const float *>(state->data);
    std::shared_ptr<Head> head = head_of(output.logits.product->src[0]);
    const BookendVocabulary *screened = head->screened(output.logits.finishing, current.sampler);
    const BookendVocabulary *vocabulary = screened ? screened : head->scanned(output.logits.finishing);
    if (!vocabulary) {
        return false;
    }
    current.kept = Kept{{std::move(head), vocabulary, {values, values + state->ne[0]}}, &context};
    context.deferred.defer(output.node, current.kept->state, current.number, true);
    return true;
}

void forget_kept_state() {
    current.kept.reset();
}

void ggml_bookend_begin_draw(BookendSampler *sampler) {
    current = Draw{++draws_begun, sampler, std::nullopt, {}};
}

void ggml_bookend_suppress(const llama_token *tokens, size_t count) {
    current.suppressed.assign(tokens, tokens + count);
}

bool ggml_bookend_has_state() {
    return current.kept.has_value();
}

BookendStatus ggml_bookend_end_draw(const float *logits, size_t count, uint32_t *token) {
    if (!logits) {
        // Drawing from no logits is then the error.
        end_graph();
        forget_kept_state();
    }
    return finish(logits, count, token);
}

BookendStatus ggml_bookend_end_draw_from_state(uint32_t *token) {
    return finish(nullptr, 0, token);
}
