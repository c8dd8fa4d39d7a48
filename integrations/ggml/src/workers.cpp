#include "workers.h"

#include <utility>

static thread_local Workers *leased = nullptr;

Workers::Workers()
    : cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr)),
      context(ggml_init({2 * ggml_tensor_overhead() + ggml_graph_overhead_custom(1, false), nullptr, false})),
      graph(ggml_new_graph_custom(context.get(), 1, false)) {
    const auto take_part = [](ggml_tensor *, int thread, int, void *data) {
        const Job &current = *static_cast<Job *>(data);
        if (static_cast<size_t>(thread) < current.most) {
            current.work(current.task);
        }
    };
    // It asks for every thread, as OpenMP ends those that a smaller team leaves out.
    job_node = ggml_custom_4d(context.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, take_part, GGML_N_TASKS_MAX, &job);
    ggml_build_forward_expand(graph, job_node);
}

void Workers::set_count(int threads) {
    if (std::exchange(count, threads) == threads) {
        return;
    }
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu.get()));
    void *setter = ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads");
    reinterpret_cast<ggml_backend_set_n_threads_t>(setter)(cpu.get(), threads);
}

ggml_status Workers::compute(ggml_tensor *node) {
    ggml_graph_clear(graph);
    ggml_graph_add_node(graph, node);
    return ggml_backend_graph_compute(cpu.get(), graph);
}

Workers::Lease::Lease(Workers &workers) {
    leased = &workers;
}

Workers::Lease::~Lease() {
    leased = nullptr;
}

void Workers::run(void *, size_t most, void (*work)(void *), void *task) {
    if (!leased || leased->count == 1) {
        return;
    }
    // The calling thread is one of the workers, and its share must not start them again.
    Workers *workers = std::exchange(leased, nullptr);
    workers->job = {most, work, task};
    // If this fails, bookend does the work on the calling thread.
    workers->compute(workers->job_node);
    leased = workers;
}
