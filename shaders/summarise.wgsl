// The pass over all scores that the whole GPU shares. A thread takes one block: it applies the state's mask, turns
// the scores into keys in place, and leaves a tally whose mass is relative to the block's best score.
//
// Bindings: requests.wgsl. 4: the tallies, state by state.

@group(0) @binding(4) var<storage, read_write> tallies: array<Tally>;

fn is_masked(state: u32, position: u32) -> bool {
    if word(state, MASK_WORDS) == 0u {
        return false;
    }
    let row = id_at(position) - params.first_id;
    return ((requests[word(state, MASK) + row / 32u] >> (row % 32u)) & 1u) == 0u;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let state = thread.y;
    if thread.x >= params.blocks {
        return;
    }
    let first = state * params.positions;
    let draws_from_all = word(state, WANT) == WANT_DRAW && number(state, TEMPERATURE) > 0.0 && word(state, COUNT) >= params.positions;
    var tally = Tally();
    for (var position = thread.x; position < params.positions; position += params.blocks) {
        let key = select(key_of(scores[first + position]), NO_KEY, is_masked(state, position));
        scores[first + position] = key;
        if key == NO_KEY {
            continue;
        }
        var own = Tally(rank_of(key, position), vec2u(), NO_KEY, 0.0);
        if draws_from_all {
            own = with_noise(state, key, position);
        }
        let lesser = weight(state, min(key, tally.best.x), max(key, tally.best.x));
        tally.mass = select(tally.mass + lesser, tally.mass * lesser + 1.0, key > tally.best.x);
        tally = join(tally, own);
    }
    tallies[state * params.blocks + thread.x] = tally;
}
