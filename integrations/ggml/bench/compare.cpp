// Generated tokens a second in one llama.cpp, without the backend, with it, and with its screened draw, in turn.
//
//     compare MODEL.gguf FORMAT THREADS ROUNDS
//
// MODEL is in F16. FORMAT is f16, q8_0, q4_k_m or q4_0, which llama.cpp quantises it to. With ROUNDS of 0, it gives
// each side's peak memory instead, from a process of its own.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>

#include "../tests/session.h"

// The sides take turns this often, as a machine's speed drifts.
constexpr int TURN_TOKENS = 16;
constexpr int ROUND_TOKENS = 128;
const char *const QUESTIONS[] = {"Why is the sky blue?", "Write a Python function that sorts a list.",
                                 "Tell me a story about a lighthouse.", "What should I cook for six people?"};

enum Side { STOCK, BACKEND, SCREENED };
const char *const SIDES[] = {"llama.cpp", "backend", "screened"};

struct Settings {
    const char *name;
    float temperature;
    int top_k;
    float top_p, min_p;
};

// The second are llama.cpp's defaults.
const Settings SETTINGS[] = {{"greedy", 0, 0, 1, 0}, {"top-k 40", 0.8f, 40, 0.95f, 0.05f}};

static llama_sampler_ptr chain_of(const Settings &settings) {
    llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
    if (settings.temperature == 0) {
        llama_sampler_chain_add(chain.get(), llama_sampler_init_greedy());
        return chain;
    }
    for (llama_sampler *step : {llama_sampler_init_top_k(settings.top_k), llama_sampler_init_top_p(settings.top_p, 1),
                                llama_sampler_init_min_p(settings.min_p, 1),
                                llama_sampler_init_temp(settings.temperature), llama_sampler_init_dist(7)}) {
        llama_sampler_chain_add(chain.get(), step);
    }
    return chain;
}

static Session open(const std::string &path, Side side, int threads) {
    llama_context_params running = llama_context_default_params();
    running.n_threads = running.n_threads_batch = threads;
    if (side != STOCK) {
        ggml_backend_register(ggml_backend_bookend_reg());
    }
    Session session(path, llama_model_default_params(), running);
    if (side != STOCK) {
        ggml_backend_unload(ggml_backend_bookend_reg());
    }
    return session;
}

static Tokens prompt_of(const Session &session, int round) {
    const llama_vocab *vocab = llama_model_get_vocab(session.model.get());
    if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE) {
        return Tokens(16, 100 + round);
    }
    const std::string text =
        std::string("<|im_start|>user\n") + QUESTIONS[round % 4] + "<|im_end|>\n<|im_start|>assistant\n";
    Tokens tokens(text.size());
    tokens.resize(llama_tokenize(vocab, text.data(), text.size(), tokens.data(), tokens.size(), false, true));
    return tokens;
}

struct Generator {
    Side side;
    Session session;
    llama_sampler_ptr chain;
    Sampler sampler;
    Tokens next;

    Generator(const std::string &path, Side which, int threads, const Settings &settings)
        : side(which), session(open(path, which, threads)), chain(chain_of(settings)),
          sampler(new_sampler(settings.temperature, settings.top_k, settings.top_p, settings.min_p)) {}

    // Gives the seconds that it took.
    double generate(int tokens) {
        const auto start = std::chrono::steady_clock::now();
        for (int step = 0; step < tokens; step++) {
            if (side == SCREENED) {
                next = {session.next(next, sampler.get())};
            } else {
                session.decode(next);
                next = {llama_sampler_sample(chain.get(), session.context.get(), -1)};
            }
        }
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }

    double read_prompt(int round) {
        session.restart();
        next = prompt_of(session, round);
        return generate(1);
    }
};

static double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
}

// A ratio is the median over turns. The first prompt, which builds the sketch, is left out.
static void compare_speed(const std::string &path, int threads, int rounds, const Settings &settings) {
    std::vector<Generator> sides;
    for (const Side side : {STOCK, BACKEND, SCREENED}) {
        sides.emplace_back(path, side, threads, settings).read_prompt(0);
    }
    std::map<Side, std::vector<double>> turns, prompts;
    for (int round = 0; round < rounds; round++) {
        for (Generator &each : sides) {
            prompts[each.side].push_back(each.read_prompt(round));
        }
        for (int turn = 0; turn < ROUND_TOKENS / TURN_TOKENS; turn++) {
            for (size_t place = 0; place < sides.size(); place++) {
                Generator &each = sides[(turn + place) % sides.size()];
                turns[each.side].push_back(each.generate(TURN_TOKENS));
            }
        }
    }
    const auto speedup = [](std::map<Side, std::vector<double>> &seconds, Side side) {
        std::vector<double> ratios = seconds[STOCK];
        std::ranges::transform(ratios, seconds[side], ratios.begin(), std::divides());
        return median(ratios);
    };
    std::printf("%-9s llama.cpp %6.1f tokens/s", settings.name, TURN_TOKENS / median(turns[STOCK]));
    for (const Side side : {BACKEND, SCREENED}) {
        std::printf(", %s %.2fx (prompt %.2fx)", SIDES[side], speedup(turns, side), speedup(prompts, side));
    }
    std::puts("");
}

static void compare_memory(const std::string &path, int threads) {
    for (const Side side : {STOCK, BACKEND, SCREENED}) {
        if (fork() == 0) {
            Generator generator(path, side, threads, SETTINGS[1]);
            generator.read_prompt(0);
            generator.generate(TURN_TOKENS);
            _exit(0);
        }
        int status;
        rusage usage;
        expect(wait4(-1, &status, 0, &usage) > 0 && status == 0, "the side runs");
        std::printf("%-9s peaks at %.1f MiB\n", SIDES[side], usage.ru_maxrss / 1024.0);
    }
}

int main(int argc, char **argv) try {
    const std::map<std::string, llama_ftype> formats = {{"f16", LLAMA_FTYPE_MOSTLY_F16},
                                                        {"q8_0", LLAMA_FTYPE_MOSTLY_Q8_0},
                                                        {"q4_k_m", LLAMA_FTYPE_MOSTLY_Q4_K_M},
                                                        {"q4_0", LLAMA_FTYPE_MOSTLY_Q4_0}};
    expect(argc == 5 && formats.contains(argv[2]), "the arguments are MODEL.gguf f16|q8_0|q4_k_m|q4_0 THREADS ROUNDS");
    const auto show_ours = [](ggml_log_level level, const char *text, void *) {
        if (level == GGML_LOG_LEVEL_ERROR || std::string_view(text).starts_with("bookend")) {
            std::fputs(text, stderr);
        }
    };
    llama_log_set(show_ours, nullptr);
    ggml_backend_load_all();
    const std::string path = quantised(argv[1], argv[2], formats.at(argv[2]));
    const int threads = std::stoi(argv[3]), rounds = std::stoi(argv[4]);
    if (rounds == 0) {
        compare_memory(path, threads);
        return 0;
    }
    for (const Settings &settings : SETTINGS) {
        compare_speed(path, threads, rounds, settings);
    }
} catch (const std::exception &failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
