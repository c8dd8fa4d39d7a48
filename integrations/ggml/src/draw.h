// The draw of bookend_llama_next, which takes the hidden state in place of the logits.
#pragma once

#include "graph.h"
#include "workers.h"

// If this thread has begun a draw, keeps what that needs of an output, and says so. Its logits are then not needed.
bool keep_for_draw(const Output &output, Workers &workers);

// Says that later logits have been computed, which the draw is to use.
void forget_kept_state();
