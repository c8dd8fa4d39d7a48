// Computing the nodes that llama.cpp's scheduler gives the backend.
#pragma once

#include "ggml-backend.h"

// There is one for each llama_context.
ggml_backend_t new_backend(ggml_backend_dev_t device);

void set_threads(ggml_backend_t backend, int threads);
