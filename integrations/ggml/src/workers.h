// ggml's own threads, which run bookend's kernels too.
//
// They spin between nodes, so any other threads would fight them for the cores. With OpenMP, which is ggml's default,
// every CPU backend that one thread calls has the same workers. So this has a CPU backend of its own, and gives it
// nodes.
#pragma once

#include "ggml-cpp.h"

class Workers {
public:
    Workers();

    void set_count(int threads);

    // Has ggml compute a node itself.
    ggml_status compute(ggml_tensor *node);

    // While this lives, bookend's calls on this thread run on these workers.
    class Lease {
    public:
        explicit Lease(Workers &workers);
        ~Lease();
        Lease(const Lease &) = delete;
    };

    // A BookendRunner. With no lease, it leaves all the work to the calling thread.
    static void run(void *, size_t most, void (*work)(void *), void *task);

private:
    struct Job {
        size_t most;
        void (*work)(void *);
        void *task;
    };

    ggml_backend_ptr cpu;
    ggml_context_ptr context;
    // It holds one node at a time.
    ggml_cgraph *graph;
    // The node that does `job`.
    ggml_tensor *job_node;
    Job job{};
    int count = GGML_DEFAULT_N_THREADS;
};
