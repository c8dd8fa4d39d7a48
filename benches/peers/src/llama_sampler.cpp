// `llama-sampler LOGITS`: llama.cpp's sampler chain on raw f32 logits, as a worker for sampling.py.
//
// A request is `sample TOP_K TOP_P STRIDE`. The time covers what llama_sampler_sample does with a context's logits. A
// mask is applied as llama.cpp's llguidance sampler applies one, by setting logits to minus infinity.

#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "llama.h"

int main(int, char **argv) {
    std::ifstream file(argv[1], std::ios::binary);
    std::vector<float> logits;
    for (float logit; file.read(reinterpret_cast<char *>(&logit), sizeof logit);) {
        logits.push_back(logit);
    }
    std::cout << "cpu" << std::endl;

    std::vector<llama_token_data> candidates(logits.size());
    std::string request;
    int top_k;
    float top_p;
    size_t stride;
    while (std::cin >> request >> top_k >> top_p >> stride) {
        std::vector<uint32_t> mask((logits.size() + 31) / 32);
        for (size_t id = 0; id < logits.size(); id += stride) {
            mask[id / 32] |= 1u << id % 32;
        }
        llama_sampler *chain = llama_sampler_chain_init({true});
        llama_sampler_chain_add(chain, llama_sampler_init_top_k(top_k));
        llama_sampler_chain_add(chain, llama_sampler_init_top_p(top_p, 1));
        llama_sampler_chain_add(chain, llama_sampler_init_dist(0));

        const auto start = std::chrono::steady_clock::now();
        for (size_t id = 0; id < logits.size(); id++) {
            const bool allowed = stride == 1 || (mask[id / 32] >> id % 32 & 1) != 0;
            candidates[id] = {static_cast<llama_token>(id), allowed ? logits[id] : -INFINITY, 0.0f};
        }
        llama_token_data_array all = {candidates.data(), candidates.size(), -1, false};
        llama_sampler_apply(chain, &all);
        const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
        std::cout << time.count() << ' ' << all.data[all.selected].id << std::endl;
        llama_sampler_free(chain);
    }
}
