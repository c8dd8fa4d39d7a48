// From a token's logit to its score, as bits: the mask, the bias and the penalties. `adjust` in src/cpu/sample.rs is the
// twin.
//
// Binding 12: the arrays that requests point to. A mask has a bit for each id from the first. Adjustments are three
// words each (id, bias, count), in order of id.

#import lib/board
#import lib/keys
#import sample/requests

@group(0) @binding(12) var<storage, read> arrays: array<u32>;

fn is_masked(state: u32, id: u32) -> bool {
    let first = requests[state].first_mask_word;
    if first == NONE {
        return false;
    }
    let row = id - selection.first_id;
    return ((arrays[first + row / 32u] >> (row % 32u)) & 1u) == 0u;
}

// A token's bias, and how often the host has seen it.
fn adjustment_of(state: u32, id: u32) -> vec2u {
    let first = requests[state].first_adjustment;
    let count = requests[state].adjustments;
    if count == 0u {
        return vec2u();
    }
    var low = 0u;
    for (var step = 1u << firstLeadingBit(count); step > 0u; step /= 2u) {
        if low + step < count && arrays[first + 3u * (low + step)] <= id {
            low += step;
        }
    }
    let at = first + 3u * low;
    return select(vec2u(), vec2(arrays[at + 1u], arrays[at + 2u]), arrays[at] == id);
}

// A logit that is not finite stays as it is, unless it is masked.
fn score_bits(state: u32, id: u32, logit: u32) -> u32 {
    if is_masked(state, id) {
        return MINUS_INFINITY;
    }
    let adjustment = adjustment_of(state, id);
    let bias = adjustment.x;
    var count = adjustment.y;
    if selection.first_count != 0u {
        count += atomicLoad(&board[selection.first_count + state * selection.ids + id - selection.first_id]);
    }
    if !is_finite(logit) || (bias == 0u && count == 0u) {
        return logit;
    }
    var score = bitcast<f32>(logit) + bitcast<f32>(bias);
    if count > 0u {
        let repetition = requests[state].repetition;
        score = select(score / repetition, score * repetition, score < 0.0);
        score -= requests[state].frequency * f32(count) + requests[state].presence;
    }
    return select(bitcast<u32>(score), MINUS_INFINITY, bias == MINUS_INFINITY);
}
