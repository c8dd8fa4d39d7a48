// Lends bookend a table in the app's own memory and the app's own threads, and samples a batch: own_tables DEVICE.
// `examples/c/run` builds it.

#include <math.h>
#include <pthread.h>
#include <string.h>

#include "check.h"

enum { ROWS = 8192, WIDTH = 128 };

static int releases, runs;

static void release(void *weights) {
    free(weights);
    releases++;
}

typedef struct {
    void (*work)(void *);
    void *task;
} Share;

static void *do_share(void *share) {
    ((Share *)share)->work(((Share *)share)->task);
    return NULL;
}

// A real app would wake a pool.
static void run_on_two_threads(void *context, size_t most, void (*work)(void *), void *task) {
    Share share = {work, task};
    pthread_t helper;
    bool has_helper = most > 1 && pthread_create(&helper, NULL, do_share, &share) == 0;
    work(task);
    if (has_helper) {
        pthread_join(helper, NULL);
    }
    ++*(int *)context;
}

// Row r starts with r / ROWS and one less that, and the rest is zero.
static BookendTable *new_table(void) {
    size_t size = sizeof(float[ROWS][WIDTH]);
    float(*weights)[WIDTH] = calloc(1, size);
    expect(weights, "there is memory");
    for (int row = 0; row < ROWS; row++) {
        weights[row][0] = (float)row / ROWS;
        weights[row][1] = 1 - (float)row / ROWS;
    }
    BookendTable *table;
    check(bookend_table_new(weights, size, "f32", ROWS, WIDTH, release, weights, &table));
    return table;
}

static BookendVocabulary *load(const BookendTable *table, const char *device, float scale, const float *bias, float cap) {
    BookendModel *model = bookend_model_new();
    BookendOptions *options = bookend_options_new();
    BookendVocabulary *vocabulary;
    check(bookend_model_set_embedding(model, table, scale));
    check(bookend_model_set_head(model, table, scale, bias, cap));
    check(bookend_options_set(options, "device", device));
    check(bookend_options_lend_threads(options, 2, run_on_two_threads, &runs));
    check(bookend_load(model, options, &vocabulary));
    bookend_options_free(options);
    bookend_model_free(model);
    return vocabulary;
}

static void sample_a_batch(const BookendVocabulary *vocabulary) {
    static const float hidden[2][WIDTH] = {{1, 0}, {0, 1}};
    BookendSampler *samplers[2] = {bookend_sampler_new(7), bookend_sampler_new(0)};
    check(bookend_sampler_set_filters(samplers[1], 0, 0, 1, 0));
    BookendSampler *saved = bookend_sampler_clone(samplers[0]);
    uint32_t tokens[2], alone, again;
    check(bookend_sample_batch(vocabulary, *hidden, samplers, 2, tokens));
    check(bookend_sample(vocabulary, hidden[0], saved, &alone));
    expect(tokens[0] == alone && tokens[1] == 0, "each state has its own sampler, and a clone goes on alike");
    check(bookend_sample(vocabulary, hidden[0], saved, &again));
    expect(again != alone && bookend_sampler_step(saved) == 2, "the next step has other noise");
    check(bookend_sampler_set_step(saved, 0));
    check(bookend_sample(vocabulary, hidden[0], saved, &again));
    expect(again == alone, "a step can be taken again");

    BookendSampler *twice[2] = {samplers[0], samplers[0]}, *missing[2] = {samplers[0], NULL};
    expect(bookend_sample_batch(vocabulary, *hidden, twice, 2, tokens) == BOOKEND_STATUS_INPUT, "a repeat is refused");
    expect(bookend_sample_batch(vocabulary, *hidden, missing, 2, tokens) == BOOKEND_STATUS_INPUT, "so is a null");
    expect(bookend_sampler_step(samplers[0]) == 1 && tokens[0] == alone, "those changed nothing");
    uint64_t states;
    check(bookend_counter(vocabulary, "states", &states));
    expect(states == 5, "five states were sampled");
    expect(bookend_counter(vocabulary, "tokens", &states) == BOOKEND_STATUS_INPUT, "an unknown counter is refused");
    bookend_sampler_free(samplers[0]);
    bookend_sampler_free(samplers[1]);
    bookend_sampler_free(saved);
}

// The byte 0x38 is an FP8 one.
static void scale_an_fp8_table(void) {
    static const float factors[2] = {0.5f, 3};
    static uint8_t codes[2][32];
    memset(codes, 0x38, sizeof codes);
    BookendTable *table, *scales;
    check(bookend_table_new(codes, sizeof codes, "fp8", 2, 32, NULL, NULL, &table));
    check(bookend_table_new(factors, sizeof factors, "f32", 2, 1, NULL, NULL, &scales));
    check(bookend_table_set_scales(table, scales, NULL, 1, 32));
    BookendVocabulary *vocabulary = load(table, "cpu", 1, NULL, 0);
    float row[32] = {0};
    check(bookend_embed(vocabulary, &(uint32_t){1}, 1, row));
    expect(row[31] == 3, "a row has its factor");
    bookend_free(vocabulary);
    bookend_table_free(scales);
    bookend_table_free(table);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: own_tables DEVICE\n");
        return 2;
    }
    static float bias[ROWS] = {[5] = 7}, hidden[WIDTH] = {2}, logits[ROWS], row[WIDTH];
    BookendTable *table = new_table();
    BookendVocabulary *plain = load(table, argv[1], 1, NULL, 0), *dressed = load(table, argv[1], 4, bias, 10);
    bookend_table_free(table);

    check(bookend_project(plain, hidden, 1, logits));
    expect(logits[ROWS / 4] == 0.5f, "with no scale asked for, a logit is the dot product");
    check(bookend_project(dressed, hidden, 1, logits));
    expect(fabsf(logits[5] - 10 * tanhf((8.0f * 5 / ROWS + 7) / 10)) < 1e-5f, "scale, bias and cap apply in that order");
    check(bookend_embed(dressed, &(uint32_t){ROWS / 4}, 1, row));
    expect(row[0] == 1 && row[1] == 3, "a row has the embedding's scale");
    sample_a_batch(plain);
    scale_an_fp8_table();

    uint32_t ids[2];
    size_t found;
    check(bookend_best(plain, hidden, 2, ids, logits, &found));
    expect(found == 2 && ids[0] == ROWS - 1 && logits[1] == 2.0f * (ROWS - 2) / ROWS, "the best logits come first");

    const char *device, *tier, *json;
    check(bookend_placement(plain, "device", &device));
    check(bookend_placement(plain, "head", &tier));
    check(bookend_placement(plain, "json", &json));
    printf("the head is on %s, in the tier %s\n", device, tier);
    bool is_on_cpu = strcmp(argv[1], "cpu") == 0;
    expect((strcmp(tier, "host") == 0) == is_on_cpu && strstr(json, "\"reasons\":"), "the placement is told");
    expect(runs > 0 || !is_on_cpu, "the CPU's kernels ran on the app's threads");

    bookend_free(plain);
    expect(releases == 0 || !is_on_cpu, "the bytes are kept while they are read");
    bookend_free(dressed);
    expect(releases == 1, "they are released once");
    void *few = malloc(4);
    expect(bookend_table_new(few, 4, "q8_0", 1, 32, release, few, &table) == BOOKEND_STATUS_INPUT, "a wrong size is refused");
    expect(!table && releases == 2, "refused bytes are released at once");
    return 0;
}
