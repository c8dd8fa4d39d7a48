// bookend: the two ends of a language model. Generated from src/capi/ by its test; do not edit.
//
// A function that can fail returns a status. Unless that is BOOKEND_STATUS_OK, bookend_last_error says why, and
// samplers are as they were, as are outputs unless a device failed while writing them. No panic crosses this boundary.
//
// A handle is one that this library gave, and is not yet freed. An array has the length that its function states, and
// an output overlaps nothing else. Text is UTF-8 and ends with a zero. A null pointer is an error where it is not
// allowed, and is allowed for an empty array. Many threads may use a vocabulary at once; other handles are for one
// thread at a time.

#ifndef BOOKEND_H
#define BOOKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call ended. More values may be added.
typedef enum BookendStatus {
  // It worked.
  BOOKEND_STATUS_OK = 0,
  // An argument is wrong.
  BOOKEND_STATUS_INPUT = 1,
  // A file could not be found, read or downloaded.
  BOOKEND_STATUS_IO = 2,
  // A model's files are damaged.
  BOOKEND_STATUS_MODEL = 3,
  // The request is past a limit, or in a format that bookend does not read.
  BOOKEND_STATUS_UNSUPPORTED = 4,
  // A device could not be had.
  BOOKEND_STATUS_DEVICE = 5,
  // A bug in bookend.
  BOOKEND_STATUS_INTERNAL = 6,
} BookendStatus;

// How to load a model.
typedef struct BookendOptions BookendOptions;

// The settings and the state of one sequence.
typedef struct BookendSampler BookendSampler;

// A model's two ends, ready to run.
typedef struct BookendVocabulary BookendVocabulary;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's last failure, or an empty one. It lasts until the thread's next failure.
const char *bookend_last_error(void);

// The library's version, such as "0.1.0".
const char *bookend_version(void);

// Makes a sampler of temperature 1, with no filter or penalty.
struct BookendSampler *bookend_sampler_new(uint64_t seed);

// Frees a sampler, or does nothing with null.
void bookend_sampler_free(struct BookendSampler *sampler);

// Sets the filters. A temperature of 0 is greedy. A top-k of 0, a top-p of 1 and a min-p of 0 are off.
enum BookendStatus bookend_sampler_set_filters(struct BookendSampler *sampler,
                                               float temperature,
                                               size_t top_k,
                                               float top_p,
                                               float min_p);

// Sets the penalties, which count the last `window` tokens. 1, 0 and 0 are off, and SIZE_MAX counts all.
enum BookendStatus bookend_sampler_set_penalties(struct BookendSampler *sampler,
                                                 float repetition,
                                                 float frequency,
                                                 float presence,
                                                 size_t window);

// Sets the bias on the logit of each of `count` tokens. Minus infinity bans a token.
enum BookendStatus bookend_sampler_set_bias(struct BookendSampler *sampler,
                                            const uint32_t *ids,
                                            const float *biases,
                                            size_t count);

// Allows only the tokens whose bits are set in `count` words, lowest bit first. The words are copied. Null allows all.
enum BookendStatus bookend_sampler_set_mask(struct BookendSampler *sampler, const uint32_t *words, size_t count);

// Counts `count` tokens that the sampler did not draw, such as the prompt's, for the penalties.
enum BookendStatus bookend_sampler_observe(struct BookendSampler *sampler, const uint32_t *ids, size_t count);

// Draws `*token` from `hidden`, which is [width], and moves the sampler on a step.
enum BookendStatus bookend_sample(const struct BookendVocabulary *vocabulary,
                                  const float *hidden,
                                  struct BookendSampler *sampler,
                                  uint32_t *token);

// Writes up to `count` of the likeliest tokens after `hidden`, which is [width], to `ids` and `log_probs`, best first,
// and their number to `*found`. With a null sampler, the distribution is the model's own.
enum BookendStatus bookend_candidates(const struct BookendVocabulary *vocabulary,
                                      const float *hidden,
                                      const struct BookendSampler *sampler,
                                      size_t count,
                                      uint32_t *ids,
                                      float *log_probs,
                                      size_t *found);

// Writes the log-probability of each of `count` tokens, after its state in `hidden`, which is [count][width].
enum BookendStatus bookend_log_probs(const struct BookendVocabulary *vocabulary,
                                     const float *hidden,
                                     const uint32_t *tokens,
                                     size_t count,
                                     float *log_probs);

// Makes the default options.
struct BookendOptions *bookend_options_new(void);

// Frees options, or does nothing with null.
void bookend_options_free(struct BookendOptions *options);

// Sets an option by the name of the command's flag:
//
// - "device": auto, cpu, gpu, an index or part of a name
// - "placement": auto, shared, device, host or sketch
// - "compress": a format, such as q8_0
// - "exact": true or false
// - "threads", "token-count", "sketch-bits", and "gpu-budget" in bytes: a number
enum BookendStatus bookend_options_set(struct BookendOptions *options, const char *name, const char *value);

// Turns screening on, with a sketch that suits the settings that `usual` has now.
enum BookendStatus bookend_options_screen(struct BookendOptions *options, const struct BookendSampler *usual);

// Opens a checkpoint, by path or by Hugging Face id, and loads it. `options` may be null. On failure, `*vocabulary`
// is null.
enum BookendStatus bookend_open(const char *model,
                                const struct BookendOptions *options,
                                struct BookendVocabulary **vocabulary);

// Frees a vocabulary, or does nothing with null.
void bookend_free(struct BookendVocabulary *vocabulary);

// The width of a row and of a hidden state, or 0 for null.
size_t bookend_width(const struct BookendVocabulary *vocabulary);

// The rows of the head, and so the logits of a state, or 0 for null.
size_t bookend_rows(const struct BookendVocabulary *vocabulary);

// Fails, with the cause as the last error, if a GPU has failed and the CPU has taken over. Other calls still work.
enum BookendStatus bookend_fault(const struct BookendVocabulary *vocabulary);

// Writes the rows of `count` ids to `rows`, as [count][width].
enum BookendStatus bookend_embed(const struct BookendVocabulary *vocabulary,
                                 const uint32_t *ids,
                                 size_t count,
                                 float *rows);

// Writes the logits of `hidden`, which is [batch][width], to `logits`, as [batch][rows].
enum BookendStatus bookend_project(const struct BookendVocabulary *vocabulary,
                                   const float *hidden,
                                   size_t batch,
                                   float *logits);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* BOOKEND_H */
