// The backend's type of buffer: plain host memory, which ggml's CPU backend can use too.
//
// llama.cpp offers each weight to a backend with a type of its own before ggml repacks it, and a buffer that is freed
// says when the heads in it are gone.
#pragma once

#include <memory>

#include "ggml-backend.h"

class Head;

ggml_backend_buffer_type_t our_buffer_type();

// Over a file that llama.cpp has mapped.
ggml_backend_buffer_t buffer_over(void *bytes, size_t size);

bool is_in_our_buffer(const ggml_tensor *tensor);

// `table` is in a buffer of ours. The head lasts until that is freed or written to.
std::shared_ptr<Head> head_of(const ggml_tensor *table);
