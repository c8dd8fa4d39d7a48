// `ggml-traced KERNEL ROWS WIDTH BATCH`: one product by one of ggml's kernels, between two marks, for cycles.py.

#include <cstdlib>
#include <string>
#include <vector>

using Interleaved = void(int width, float *out, size_t stride, const void *table, const void *states, int batch,
                         int rows);
using Dot = void(int width, float *out, size_t stride, const void *row, size_t, const void *state, size_t, int count);

// The linker makes both of these the kernel.
extern "C" Interleaved as_interleaved;
extern "C" Dot as_dot;

// ggml's kernels read this, which the rest of it would fill. No branch depends on a value.
float ggml_table_f32_f16[1 << 16];

extern "C" __attribute__((noinline)) void trace_mark() { asm volatile(""); }

int main(int, char **args) {
    const std::string name = args[1];
    const int rows = std::atoi(args[2]), width = std::atoi(args[3]), batch = std::atoi(args[4]);
    const std::vector<float> table(rows * width), states(batch * width);
    std::vector<float> logits(batch * rows);
    const bool is_dot = name.find("vec_dot") != std::string::npos;
    trace_mark();
    if (is_dot) {
        for (int at = 0; at < batch * rows; at++) {
            as_dot(width, &logits[at], 0, table.data(), 0, states.data(), 0, 1);
        }
    } else {
        as_interleaved(width, logits.data(), rows, table.data(), states.data(), batch, rows);
    }
    trace_mark();
}
