#include "graph.h"

#include <cstring>
#include <map>

#include "buffer.h"
#include "choice.h"
#include "ggml-impl.h"

bool is_product(const ggml_tensor *node) {
    if (node->op != GGML_OP_MUL_MAT) {
        return false;
    }
    const ggml_tensor *table = node->src[0], *states = node->src[1];
    return is_in_our_buffer(table) && is_table(table) && states->type == GGML_TYPE_F32 && ggml_is_matrix(states) &&
           ggml_is_contiguous(states) && node->type == GGML_TYPE_F32 && !why_slower(table);
}

static bool is_bias(const ggml_tensor *tensor, int64_t rows) {
    const bool is_constant =
        tensor->op == GGML_OP_NONE && !(tensor->flags & (GGML_TENSOR_FLAG_INPUT | GGML_TENSOR_FLAG_PARAM));
    return is_constant && tensor->type == GGML_TYPE_F32 && ggml_is_vector(tensor) && tensor->ne[0] == rows;
}

std::optional<Logits> logits_of(const ggml_tensor *node) {
    if (is_product(node)) {
        return Logits{node, {}};
    }
    const bool adds_bias = node->op == GGML_OP_ADD && is_bias(node->src[1], node->ne[0]);
    const bool scales = node->op == GGML_OP_SCALE && ggml_get_op_params_f32(node, 1) == 0;
    const bool is_tanh = node->op == GGML_OP_UNARY && ggml_get_unary_op(node) == GGML_UNARY_OP_TANH;
    std::optional<Logits> logits = adds_bias || scales || is_tanh ? logits_of(node->src[0]) : std::nullopt;
    if (!logits || logits->finishing.cap != 0 || (logits->awaits_cap && !scales)) {
        return std::nullopt;
    }
    Finishing &finishing = logits->finishing;
    if (adds_bias) {
        if (finishing.bias) {
            return std::nullopt;
        }
        finishing.bias = static_cast<const float *>(node->src[1]->data);
        finishing.bias_scale = 1;
    } else if (scales) {
        const float factor = ggml_get_op_params_f32(node, 0);
        if (!(factor > 0)) {
            return std::nullopt;
        }
        // c * tanh(x) is c * tanh(c * x / c).
        finishing.scale *= factor;
        finishing.bias_scale *= factor;
        finishing.cap = logits->awaits_cap ? factor : 0;
    }
    logits->awaits_cap = is_tanh;
    return logits;
}

static bool is_padded_logits(const ggml_tensor *node) {
    return node->op == GGML_OP_PAD && logits_of(node->src[0]);
}

static bool views_padded_logits(const ggml_tensor *node) {
    return node->view_src && is_padded_logits(node->view_src);
}

bool takes_best(const ggml_tensor *node) {
    switch (node->op) {
    case GGML_OP_PAD:
        return is_padded_logits(node);
    case GGML_OP_TOP_K:
        return views_padded_logits(node->src[0]);
    case GGML_OP_GET_ROWS:
        return views_padded_logits(node->src[0]) && node->src[1]->op == GGML_OP_TOP_K && takes_best(node->src[1]);
    default:
        return false;
    }
}

std::optional<Output> single_output(ggml_cgraph *graph) {
    bool has_product = false;
    for (int index = 0; index < graph->n_nodes; index++) {
        ggml_tensor *node = graph->nodes[index];
        const std::optional<Logits> logits = logits_of(node);
        // Nothing may need a step on the way, and nothing else may lie between the steps.
        if (!logits || node->ne[1] != 1 || (!has_product && logits->product != node)) {
            return std::nullopt;
        }
        has_product = true;
        if (node->flags & GGML_TENSOR_FLAG_OUTPUT) {
            const bool is_final = std::strcmp(node->name, "result_output") == 0 && !logits->awaits_cap;
            return is_final ? std::optional(Output{index, node, *logits}) : std::nullopt;
        }
        if (ggml_node_get_use_count(graph, index) != 1) {
            return std::nullopt;
        }
    }
    return std::nullopt;
}

// A sampler in the graph that exposes all logits, as its greedy one does, marks a view of them as an output.
int64_t best_in_use(ggml_cgraph *graph, const Output &output) {
    // For the logits and each copy or view of them, the uses that are not yet known to be harmless.
    std::map<const ggml_tensor *, int> unexplained{{output.node, ggml_node_get_use_count(graph, output.index)}};
    const ggml_tensor *top_k = nullptr;
    for (int index = output.index + 1; index < graph->n_nodes; index++) {
        const ggml_tensor *node = graph->nodes[index];
        const auto source = unexplained.find(node->src[0]);
        if (source == unexplained.end()) {
            continue;
        }
        const bool is_whole_view = node->view_src && node->view_offs == 0 && ggml_nelements(node) == output.node->ne[0];
        if (node->op == GGML_OP_PAD || (is_whole_view && ggml_op_is_empty(node->op))) {
            unexplained[node] = ggml_node_get_use_count(graph, index) + ((node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0);
        } else if (node->op == GGML_OP_TOP_K && !top_k && (node->flags & GGML_TENSOR_FLAG_COMPUTE)) {
            top_k = node;
        } else if (node->op != GGML_OP_GET_ROWS || node->src[1] != top_k) {
            return 0;
        }
        source->second--;
    }
    for (const auto &[tensor, uses] : unexplained) {
        if (uses != 0) {
            return 0;
        }
    }
    return top_k ? top_k->ne[0] : 0;
}
