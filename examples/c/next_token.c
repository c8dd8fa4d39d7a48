// Loads a model, gathers a row, and samples from it as if it were a hidden state: next_token MODEL DEVICE.
// `examples/c/run` builds it.

#include <math.h>

#include "check.h"

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: next_token MODEL DEVICE\n");
        return 2;
    }
    BookendOptions *options = bookend_options_new();
    BookendVocabulary *vocabulary;
    check(bookend_options_set(options, "device", argv[2]));
    // The second takes back the first, which needs a GPU.
    check(bookend_options_set(options, "placement", "device"));
    check(bookend_options_set(options, "placement", "auto"));
    BookendSampler *sampler = bookend_sampler_new(7);
    check(bookend_sampler_set_filters(sampler, 0.0f, 0, 1.0f, 0.0f));
    check(bookend_options_set(options, "screen", "auto"));
    check(bookend_options_screen(options, sampler));
    check(bookend_open(argv[1], options, &vocabulary));
    bookend_options_free(options);
    for (size_t index = 0; bookend_warning(vocabulary, index); index++) {
        fprintf(stderr, "warning: %s\n", bookend_warning(vocabulary, index));
    }

    size_t rows = bookend_rows(vocabulary);
    float *hidden = malloc(bookend_width(vocabulary) * sizeof(float)), *logits = malloc(rows * sizeof(float));
    expect(hidden && logits, "there is memory");
    uint32_t id = 5, token, best = 0;
    check(bookend_embed(vocabulary, &id, 1, hidden));

    check(bookend_sample(vocabulary, hidden, sampler, &token));
    check(bookend_project(vocabulary, hidden, 1, logits));
    for (uint32_t row = 1; row < rows; row++) {
        best = logits[row] > logits[best] ? row : best;
    }
    expect(token == best, "a greedy draw is the largest logit");

    uint32_t likeliest[3];
    float log_probs[3], own;
    size_t found;
    check(bookend_candidates(vocabulary, hidden, NULL, 3, likeliest, log_probs, &found));
    check(bookend_log_probs(vocabulary, hidden, &best, 1, &own));
    expect(found == 3 && likeliest[0] == best && fabsf(log_probs[0] - own) < 1e-4f, "it is the first candidate");
    printf("bookend %s: after token %u comes %u, with log-probability %.3f\n", bookend_version(), id, best, own);

    // A grammar allows tokens 1 and 2, and the bias bans the second.
    uint32_t mask = 0x6, banned = 2;
    float ban = -INFINITY;
    check(bookend_sampler_set_filters(sampler, 0.8f, 40, 0.95f, 0.0f));
    check(bookend_sampler_set_penalties(sampler, 1.1f, 0.0f, 0.0f, SIZE_MAX));
    check(bookend_sampler_observe(sampler, &id, 1));
    check(bookend_sampler_set_mask(sampler, &mask, 1));
    check(bookend_sampler_set_bias(sampler, &banned, &ban, 1));
    check(bookend_sample(vocabulary, hidden, sampler, &token));
    expect(token == 1, "only token 1 is left");

    // A call that is refused leaves its outputs as they were.
    float first_weight = hidden[0], first_logit = logits[0];
    id = UINT32_MAX;
    expect(bookend_embed(vocabulary, &id, 1, hidden) == BOOKEND_STATUS_INPUT, "a bad id is refused");
    printf("a bad id gives: %s\n", bookend_last_error());
    expect(hidden[0] == first_weight && first_weight != 0.0f, "the row is untouched");
    hidden[0] = NAN;
    expect(bookend_project(vocabulary, hidden, 1, logits) == BOOKEND_STATUS_INPUT, "a NaN is refused");
    expect(bookend_sample(vocabulary, hidden, sampler, &token) == BOOKEND_STATUS_INPUT, "so it is in a draw");
    expect(bookend_candidates(vocabulary, hidden, NULL, 3, likeliest, log_probs, &found) == BOOKEND_STATUS_INPUT,
           "and for candidates");
    expect(logits[0] == first_logit && token == 1 && found == 3 && likeliest[0] == best, "the results are untouched");
    expect(bookend_sample(vocabulary, NULL, sampler, &token) == BOOKEND_STATUS_INPUT, "a null array is refused");
    expect(bookend_embed(NULL, &id, 1, hidden) == BOOKEND_STATUS_INPUT, "a null handle is refused");
    check(bookend_fault(vocabulary));

    bookend_sampler_free(sampler);
    bookend_free(vocabulary);
    free(logits);
    free(hidden);
    return 0;
}
