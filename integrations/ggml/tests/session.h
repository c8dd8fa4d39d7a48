// A model and a context of llama.cpp's, for the tests and the benchmark.
#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

#include "ggml-bookend.h"
#include "llama-cpp.h"

using Tokens = std::vector<llama_token>;
using Sampler = std::unique_ptr<BookendSampler, decltype(&bookend_sampler_free)>;

inline void expect(bool holds, const std::string &claim) {
    if (!holds) {
        throw std::runtime_error("expected that " + claim);
    }
}

// A model has the backend only if that is registered when it loads.
struct Session {
    llama_model_ptr model;
    llama_context_ptr context;

    Session(const std::string &path, llama_model_params loading, llama_context_params running)
        : model(llama_model_load_from_file(path.c_str(), loading)) {
        expect(model != nullptr, path + " loads");
        context.reset(llama_init_from_model(model.get(), running));
        expect(context != nullptr, path + " has a context");
    }

    int rows() const { return llama_vocab_n_tokens(llama_model_get_vocab(model.get())); }

    void decode(Tokens tokens) const {
        expect(llama_decode(context.get(), llama_batch_get_one(tokens.data(), tokens.size())) == 0, "a batch decodes");
    }

    llama_token next(Tokens tokens, BookendSampler *sampler) const {
        llama_token token = -1;
        const int32_t code =
            bookend_llama_next(context.get(), llama_batch_get_one(tokens.data(), tokens.size()), sampler, &token);
        expect(code == 0, std::string("a token is drawn: ") + bookend_last_error());
        return token;
    }

    void restart() const { llama_memory_clear(llama_get_memory(context.get()), true); }
};

inline Sampler new_sampler(float temperature, size_t top_k, float top_p, float min_p) {
    Sampler sampler(bookend_sampler_new(7), bookend_sampler_free);
    expect(bookend_sampler_set_filters(sampler.get(), temperature, top_k, top_p, min_p) == BOOKEND_STATUS_OK,
           "filters are set");
    return sampler;
}

// The path of a model as llama.cpp quantises it, which is made if it is missing. The head may be given a type.
inline std::string quantised(const std::string &path, const std::string &name, llama_ftype type,
                             ggml_type head = GGML_TYPE_COUNT) {
    const std::string out = std::filesystem::path(path).replace_extension(name + ".gguf");
    llama_model_quantize_params settings = llama_model_quantize_default_params();
    settings.ftype = type;
    settings.output_tensor_type = head;
    if (!std::filesystem::exists(out)) {
        expect(llama_model_quantize(path.c_str(), (out + ".part").c_str(), &settings) == 0, path + " is quantised");
        std::filesystem::rename(out + ".part", out);
    }
    return out;
}
