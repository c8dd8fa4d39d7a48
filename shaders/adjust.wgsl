// Applies the bias and the penalties. A thread takes one token: from the host's adjustments, which are three words
// (id, bias, count) each in order of id, or else from the ids that earlier steps left on the GPU.
//
// Bindings: requests.wgsl. 6: the results.
// Prelude: MARKS, to leave each bias and count in the marks of screening.wgsl, which are then bound as the scores.

@group(0) @binding(6) var<storage, read_write> results: array<u32>;

fn adjustment(state: u32, index: u32, field: u32) -> u32 {
    return requests[word(state, ADJUSTMENTS) + 3u * index + field];
}

fn is_adjusted(state: u32, id: u32) -> bool {
    let count = word(state, ADJUSTMENT_COUNT);
    var low = 0u;
    for (var step = 1u << firstLeadingBit(count | 1u); step > 0u; step /= 2u) {
        if low + step < count && adjustment(state, low + step, 0u) <= id {
            low += step;
        }
    }
    return count > 0u && adjustment(state, low, 0u) == id;
}

// The id from `back + 1` steps ago.
fn unseen(state: u32, back: u32) -> u32 {
    return results[params.first_result + state - (back + 1u) * params.step_stride];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let state = thread.y;
    let from_host = word(state, ADJUSTMENT_COUNT);
    var id = 0u;
    var bias = 0u;
    var count = 0u;
    if thread.x < from_host {
        id = adjustment(state, thread.x, 0u);
        bias = adjustment(state, thread.x, 1u);
        count = adjustment(state, thread.x, 2u);
    } else if thread.x - from_host < word(state, UNSEEN) {
        id = unseen(state, thread.x - from_host);
        if is_adjusted(state, id) {
            return;
        }
    } else {
        return;
    }
    for (var back = 0u; back < word(state, UNSEEN); back++) {
        if unseen(state, back) == id {
            // The thread of its latest place takes it.
            if thread.x >= from_host && from_host + back < thread.x {
                return;
            }
            count++;
        }
    }

    let position = position_of(id);
    if position == NOWHERE {
        return;
    }
    if MARKS != 0u {
        scores[2u * (params.positions + position)] = bias;
        scores[2u * (params.positions + position) + 1u] = count;
        return;
    }
    let at = state * params.positions + position;
    let penalties = vec3(number(state, REPETITION), number(state, FREQUENCY), number(state, PRESENCE));
    scores[at] = penalised(scores[at], bias, count, penalties);
}
