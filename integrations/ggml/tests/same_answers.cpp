// Holds llama.cpp with the backend to llama.cpp without it, and to f64: same_answers MODELS BACKEND
//
// MODELS is the folder of make_models.py, and BACKEND the shared library. BOOKEND_DEVICE chooses where the head runs.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>

#include "session.h"

using Floats = std::vector<float>;

// ggml rounds states to f16 for an f16 head, which is an error of 2e-4.
constexpr double F16_ROUNDING = 1e-3;
const Tokens PROMPT = {5, 170, 9, 4000, 77};

static std::string models, backend_path, logged;

static bool is_on_cpu() {
    const char *device = std::getenv("BOOKEND_DEVICE");
    return !device || std::strcmp(device, "cpu") == 0;
}

static void expect_logged(const std::string &text, bool is_there = true) {
    expect(is_there == (logged.find(text) != std::string::npos),
           "the log " + std::string(is_there ? "has" : "lacks") + " \"" + text + "\"");
}

static double relative_error(const Floats &found, const auto &expected) {
    expect(!found.empty() && found.size() == expected.size(), "there are as many values as expected");
    double error = 0, norm = 0;
    for (size_t at = 0; at < found.size(); at++) {
        error += std::pow(found[at] - double(expected[at]), 2);
        norm += std::pow(double(expected[at]), 2);
    }
    return std::sqrt(error / norm);
}

static void expect_close(const Floats &found, const Floats &expected) {
    const double error = relative_error(found, expected);
    expect(error < F16_ROUNDING, "the logits are ggml's, but their error is " + std::to_string(error));
}

static llama_context_params running() {
    llama_context_params settings = llama_context_default_params();
    settings.n_threads = settings.n_threads_batch = 2;
    settings.n_seq_max = 3;
    settings.n_ubatch = 16;
    return settings;
}

static Session open(const std::string &name, llama_context_params settings = running()) {
    return {models + "/" + name + ".gguf", llama_model_default_params(), settings};
}

// What something gives with the backend, and without it.
template <class Run> static auto with_and_without(Run run) {
    const auto stock = run();
    logged.clear();
    ggml_backend_reg_t backend = ggml_backend_load(backend_path.c_str());
    expect(backend != nullptr, "the backend loads");
    const auto ours = run();
    ggml_backend_unload(backend);
    return std::pair(ours, stock);
}

static void append_logits(const Session &session, int index, Floats &all) {
    const float *logits = llama_get_logits_ith(session.context.get(), index);
    expect(logits != nullptr, "there are logits");
    all.insert(all.end(), logits, logits + session.rows());
}

// Those of prompts in three slots, across several micro-batches, and then of a step of each number of slots.
static Floats all_logits(const Session &session) {
    Floats all;
    llama_batch batch = llama_batch_init(64, 0, 1);
    std::map<int, int> lengths;
    for (const std::vector<int> &slots : {std::vector(35, 0), {1, 1, 1, 2, 2}, {0, 1, 2}, {0, 2}, {1}}) {
        batch.n_tokens = 0;
        for (const int slot : slots) {
            const int at = batch.n_tokens++;
            batch.pos[at] = lengths[slot]++;
            batch.token[at] = 37 * batch.pos[at] + slot;
            batch.n_seq_id[at] = 1;
            batch.seq_id[at][0] = slot;
            // The first micro-batch has no output.
            batch.logits[at] = slots.size() < 16 || at >= 16;
        }
        expect(llama_decode(session.context.get(), batch) == 0, "the slots decode");
        for (int at = 0; at < batch.n_tokens; at++) {
            if (batch.logits[at]) {
                append_logits(session, at, all);
            }
        }
    }
    llama_batch_free(batch);
    return all;
}

static void each_family_has_its_own_logits_in_every_slot() {
    for (const char *family : {"llama", "untied", "granite", "gemma2", "phi2"}) {
        const auto [ours, stock] = with_and_without([&] { return all_logits(open(family)); });
        expect_logged("bookend: took");
        expect_logged("on cpu (host)", is_on_cpu());
        expect(ours != stock, "bookend computed them");
        expect_close(ours, stock);
    }
}

static void without_mmap_a_tied_table_is_loaded_once() {
    const auto [ours, stock] = with_and_without([] {
        llama_model_params loading = llama_model_default_params();
        loading.load_mode = LLAMA_LOAD_MODE_NONE;
        const Session session(models + "/llama.gguf", loading, running());
        return all_logits(session);
    });
    expect_logged("bookend: took token_embd.weight");
    expect_close(ours, stock);
    // The table is 4 MiB, and the rest of the model under 1.
    expect_logged("Bookend model buffer size =     4.00 MiB");
    expect_logged("CPU model buffer size =     0.");
}

// Keeps the logits of the exact product of the head, as ggml decodes it.
static bool keep_exact_logits(ggml_tensor *node, bool is_asking, void *exact) {
    const bool is_wanted = std::strcmp(node->name, "result_output") == 0;
    if (is_asking || !is_wanted) {
        return is_wanted;
    }
    const ggml_tensor *table = node->src[0];
    const float *state = static_cast<const float *>(node->src[1]->data);
    Floats weights(table->ne[0]);
    for (int64_t row = 0; row < table->ne[1]; row++) {
        ggml_get_type_traits(table->type)
            ->to_float(static_cast<char *>(table->data) + row * table->nb[1], weights.data(), weights.size());
        double sum = 0;
        for (size_t column = 0; column < weights.size(); column++) {
            sum += double(weights[column]) * state[column];
        }
        static_cast<std::vector<double> *>(exact)->push_back(sum);
    }
    return true;
}

static void quantised_heads_are_no_further_from_f64_than_ggml_is() {
    for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q6_K, GGML_TYPE_Q5_K, GGML_TYPE_BF16}) {
        const std::string path =
            quantised(models + "/untied.gguf", ggml_type_name(type), LLAMA_FTYPE_MOSTLY_Q4_K_M, type);
        const auto [ours, stock] = with_and_without([&] {
            std::vector<double> exact;
            llama_context_params settings = running();
            settings.cb_eval = keep_exact_logits;
            settings.cb_eval_user_data = &exact;
            const Session session(path, llama_model_default_params(), settings);
            Floats logits;
            for (const llama_token token : PROMPT) {
                session.decode({token});
                append_logits(session, -1, logits);
            }
            return relative_error(logits, exact);
        });
        std::printf("  %s: %.1e, against ggml's %.1e\n", ggml_type_name(type), ours, stock);
        // ggml repacks more formats on Arm.
        expect(logged.find("repacks") == std::string::npos ? ours < stock : ours == stock,
               "the error is less than ggml's");
    }
}

static void what_bookend_would_do_slower_or_cannot_do_is_left_to_ggml() {
    const std::string slow = quantised(models + "/llama.gguf", "q5_1", LLAMA_FTYPE_MOSTLY_Q8_0, GGML_TYPE_Q5_1);
    const auto [ours, stock] =
        with_and_without([&] { return all_logits({slow, llama_model_default_params(), running()}); });
    expect_logged("bookend: left token_embd.weight in q5_1 to ggml", is_on_cpu());
    expect((ours == stock) == is_on_cpu(), "only a GPU takes it");

    setenv("BOOKEND_PLACEMENT", "nowhere", 1);
    const auto [misled, plain] = with_and_without([] { return all_logits(open("gemma2")); });
    unsetenv("BOOKEND_PLACEMENT");
    expect_logged("could not take token_embd.weight: the option \"placement\" is \"nowhere\"");
    expect(misled == plain, "ggml has computed them");
}

static Tokens generate(const Session &session, const Sampler &sampler) {
    Tokens tokens = {session.next(PROMPT, sampler.get())};
    while (tokens.size() < 12) {
        tokens.push_back(session.next({tokens.back()}, sampler.get()));
    }
    return tokens;
}

static void a_greedy_draw_is_the_largest_of_ggmls_logits() {
    const auto [ours, stock] = with_and_without([] { return generate(open("phi2"), new_sampler(0, 0, 1, 0)); });
    const Session session = open("phi2");
    session.decode(PROMPT);
    for (const llama_token token : ours) {
        const float *logits = llama_get_logits_ith(session.context.get(), -1);
        expect(token == std::max_element(logits, logits + session.rows()) - logits, "it is the largest");
        session.decode({token});
    }
    expect(ours == stock, "the draw works with no backend too");
}

static void screened_draws_have_each_familys_scale_cap_and_bias() {
    for (const char *family : {"llama", "granite", "gemma2", "phi2"}) {
        const auto [ours, stock] = with_and_without([&] { return generate(open(family), new_sampler(0.5f, 0, 1, 0)); });
        expect_logged("screened)");
        expect(ours == stock, std::string("the tokens of ") + family + " are those of ggml's logits");
    }
}

static void top_p_alone_is_screened_too() {
    const auto [ours, stock] =
        with_and_without([] { return generate(open("granite"), new_sampler(0.3f, 0, 0.9f, 0)); });
    expect_logged("screened)");
    expect(ours == stock, "the tokens are those of ggml's logits");
}

static void a_lora_on_the_head_counts_in_logits_and_in_draws_from_when_it_is_set() {
    const auto [ours, stock] = with_and_without([] {
        const Session session = open("untied");
        const Tokens before = generate(session, new_sampler(0, 0, 1, 0));
        session.restart();
        llama_adapter_lora *lora = llama_adapter_lora_init(session.model.get(), (models + "/lora.gguf").c_str());
        float scale = 1;
        expect(lora && llama_set_adapters_lora(session.context.get(), &lora, 1, &scale) == 0, "the LoRA is set");
        const Tokens after = generate(session, new_sampler(0, 0, 1, 0));
        expect(after != before, "the LoRA matters");
        session.restart();
        return std::pair(after, all_logits(session));
    });
    expect(ours.first == stock.first, "the tokens are those of ggml's logits");
    expect_close(ours.second, stock.second);
}

// The logits that the app is given with a sampler in the graph, best first, and the sampler's tokens.
static std::pair<Floats, Tokens> sample_in_graph(const std::vector<llama_sampler *> &steps, llama_seq_id slot) {
    const llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
    for (llama_sampler *step : steps) {
        llama_sampler_chain_add(chain.get(), step);
    }
    llama_sampler_seq_config sampler{slot, chain.get()};
    llama_context_params settings = running();
    settings.samplers = &sampler;
    settings.n_samplers = 1;
    const Session session = open("gemma2", settings);
    Floats all;
    Tokens tokens;
    for (const llama_token token : PROMPT) {
        session.decode({token});
        const float *logits = llama_get_logits_ith(session.context.get(), -1);
        const size_t count = slot == 0 ? llama_get_sampled_logits_count_ith(session.context.get(), -1) : session.rows();
        all.insert(all.end(), logits, logits + count);
        std::sort(all.end() - count, all.end(), std::greater());
        tokens.push_back(llama_get_sampled_token_ith(session.context.get(), -1));
    }
    return {all, tokens};
}

static void a_top_k_in_the_graph_is_screened_only_where_the_app_sees_no_other_logits() {
    const llama_logit_bias bias = {4321, 2.5f};
    const auto top_8 = [] { return std::vector{llama_sampler_init_top_k(8), llama_sampler_init_greedy()}; };
    const std::pair<bool, std::function<std::pair<Floats, Tokens>()>> cases[] = {
        {true, [&] { return sample_in_graph(top_8(), 0); }},
        {false, [&] { return sample_in_graph(top_8(), 1); }},
        {false, [] { return sample_in_graph({llama_sampler_init_greedy()}, 0); }},
        {false,
         [&] {
             return sample_in_graph({llama_sampler_init_logit_bias(8192, 1, &bias), llama_sampler_init_top_k(8)}, 0);
         }},
    };
    for (const auto &[is_screened, run] : cases) {
        const auto [ours, stock] = with_and_without(run);
        expect_logged("screened)", is_screened);
        expect_close(ours.first, stock.first);
        expect(ours.second == stock.second, "the tokens are ggml's");
    }
}

// The logits of a token that is in two sequences, of which one has a sampler in the graph.
static Floats logits_of_shared_token(llama_seq_id slot) {
    const llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
    llama_sampler_chain_add(chain.get(), llama_sampler_init_top_k(8));
    llama_sampler_chain_add(chain.get(), llama_sampler_init_greedy());
    llama_sampler_seq_config sampler{slot, chain.get()};
    llama_context_params settings = running();
    settings.samplers = &sampler;
    settings.n_samplers = 1;
    settings.kv_unified = true;
    const Session session = open("gemma2", settings);
    llama_token token = 5;
    int32_t sequence_count = 2;
    llama_seq_id sequences[] = {0, 1}, *of_token = sequences;
    llama_batch batch = llama_batch_get_one(&token, 1);
    batch.n_seq_id = &sequence_count;
    batch.seq_id = &of_token;
    expect(llama_decode(session.context.get(), batch) == 0, "the shared token decodes");
    const float *logits = llama_get_logits(session.context.get());
    return Floats(logits, logits + session.rows());
}

// llama.cpp runs only the sampler of the sequence that it lists first, so each has its turn.
static void an_output_that_another_sequence_shares_has_all_its_logits() {
    const auto [ours, stock] =
        with_and_without([] { return std::pair(logits_of_shared_token(0), logits_of_shared_token(1)); });
    expect_logged("screened)");
    expect_close(ours.first, stock.first);
    expect_close(ours.second, stock.second);
}

static void logits_that_are_read_after_a_draw_are_whole() {
    const auto [ours, stock] = with_and_without([] {
        const Session session = open("gemma2");
        const Sampler sampler = new_sampler(0, 0, 1, 0);
        Floats all;
        for (const llama_token token : PROMPT) {
            session.next({token}, sampler.get());
            session.next({token}, sampler.get());
            append_logits(session, -1, all);
        }
        session.next({1}, sampler.get());
        session.decode({2});
        append_logits(session, -1, all);
        return all;
    });
    expect_logged("screened)");
    expect_close(ours, stock);
}

// Only a llama_get_* call computes them, so until then the memory that an earlier one gave stays as it was.
static void a_draw_computes_no_logits_that_nothing_reads() {
    const auto [ours, stock] = with_and_without([] {
        const Session session = open("llama");
        session.decode({1});
        const float *logits = llama_get_logits_ith(session.context.get(), -1);
        const Floats before(logits, logits + session.rows());
        const Sampler sampler = new_sampler(0, 0, 1, 0);
        for (const llama_token token : PROMPT) {
            session.next({token}, sampler.get());
        }
        return std::equal(before.begin(), before.end(), logits);
    });
    expect(ours && !stock, "only the backend leaves them out");
}

static void suppressed_tokens_are_never_drawn() {
    const auto [ours, stock] = with_and_without([] { return generate(open("suppressing"), new_sampler(0, 0, 1, 0)); });
    const Session session = open("suppressing");
    session.decode(PROMPT);
    for (const llama_token token : ours) {
        const float *logits = llama_get_logits_ith(session.context.get(), -1);
        llama_token best = 0;
        // The model suppresses all but every fourth.
        for (llama_token id = 0; id < session.rows(); id += 4) {
            best = logits[id] > logits[best] ? id : best;
        }
        expect(token == best, "it is the largest that is allowed");
        session.decode({token});
    }
    expect(ours == stock, "it is the same with no backend");
}

static void a_draw_needs_one_output() {
    const Session session = open("llama");
    Tokens tokens = {1, 2};
    int8_t outputs[] = {1, 1};
    llama_batch batch = llama_batch_get_one(tokens.data(), 2);
    batch.logits = outputs;
    llama_token token = -1;
    const int32_t code = bookend_llama_next(session.context.get(), batch, new_sampler(0, 0, 1, 0).get(), &token);
    expect(code == BOOKEND_LLAMA_NOT_ONE_OUTPUT && token == -1, "two are refused");
}

static void a_draw_refuses_logits_that_a_sampler_in_the_graph_has_filtered() {
    const llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
    llama_sampler_chain_add(chain.get(), llama_sampler_init_top_k(8));
    llama_sampler_seq_config in_graph{0, chain.get()};
    llama_context_params settings = running();
    settings.samplers = &in_graph;
    settings.n_samplers = 1;
    const Session session = open("llama", settings);
    const Sampler sampler = new_sampler(0, 0, 1, 0);
    llama_token token = 5;
    const int32_t code =
        bookend_llama_next(session.context.get(), llama_batch_get_one(&token, 1), sampler.get(), &token);
    expect(code == BOOKEND_LLAMA_SAMPLED_IN_GRAPH && bookend_sampler_step(sampler.get()) == 0, "it is refused");
}

int main(int argc, char **argv) {
    if (argc != 3) {
        std::fputs("usage: same_answers MODELS BACKEND\n", stderr);
        return 2;
    }
    models = argv[1];
    backend_path = argv[2];
    llama_log_set([](ggml_log_level, const char *text, void *) { logged += text; }, nullptr);
    ggml_backend_load_all();
#define TEST(name)                                                                                                     \
    {                                                                                                                  \
        #name, name                                                                                                    \
    }
    const std::pair<const char *, void (*)()> tests[] = {
        TEST(each_family_has_its_own_logits_in_every_slot),
        TEST(without_mmap_a_tied_table_is_loaded_once),
        TEST(quantised_heads_are_no_further_from_f64_than_ggml_is),
        TEST(what_bookend_would_do_slower_or_cannot_do_is_left_to_ggml),
        TEST(a_greedy_draw_is_the_largest_of_ggmls_logits),
        TEST(screened_draws_have_each_familys_scale_cap_and_bias),
        TEST(top_p_alone_is_screened_too),
        TEST(a_lora_on_the_head_counts_in_logits_and_in_draws_from_when_it_is_set),
        TEST(a_top_k_in_the_graph_is_screened_only_where_the_app_sees_no_other_logits),
        TEST(an_output_that_another_sequence_shares_has_all_its_logits),
        TEST(logits_that_are_read_after_a_draw_are_whole),
        TEST(a_draw_computes_no_logits_that_nothing_reads),
        TEST(suppressed_tokens_are_never_drawn),
        TEST(a_draw_needs_one_output),
        TEST(a_draw_refuses_logits_that_a_sampler_in_the_graph_has_filtered),
    };
    for (const auto &[name, test] : tests) {
        std::printf("%s\n", name);
        try {
            test();
        } catch (const std::exception &failure) {
            std::printf("%s\nFAILED: %s\n", logged.c_str(), failure.what());
            return 1;
        }
    }
    return 0;
}
