// What the sampling shaders share. Each takes one state for each workgroup along y.
//
// Scores lie state by state, at a position for each row that was read. A position's id is in a list if there was a
// mask, and is otherwise counted from the first id.
//
// Binding 1: Params. 2: for each state a request, as src/gpu/sample.rs writes it, and then the arrays that they point
// to. 3: the scores, as bits. 5: the list.

struct Params {
    // From the id of one step to that of the next, among bare ids.
    step_stride: u32,
    positions: u32,
    // Position p is in block p % blocks, so that the threads of adjacent blocks read adjacent scores.
    blocks: u32,
    first_id: u32,
    is_listed: u32,
    // In words of binding 6. Results of no stride are bare ids, with the ids of earlier steps before them.
    first_result: u32,
    result_stride: u32,
}

@group(0) @binding(1) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read> requests: array<u32>;
@group(0) @binding(3) var<storage, read_write> scores: array<u32>;
@group(0) @binding(5) var<storage, read> list: array<u32>;

// The words of a request.
const WANT = 0u;
// How many of the best to keep, or the id to score.
const COUNT = 1u;
// Zero for a greedy draw.
const TEMPERATURE = 2u;
const TOP_P = 3u;
// How far below the best score min-p reaches. Negative if it is off.
const REACH = 4u;
const NOISE = 5u;
// Zero words if the list is all the mask that there is.
const MASK = 7u;
const MASK_WORDS = 8u;
const ADJUSTMENTS = 9u;
const ADJUSTMENT_COUNT = 10u;
const UNSEEN = 11u;
const REPETITION = 12u;
const FREQUENCY = 13u;
const PRESENCE = 14u;
const REQUEST_WORDS = 16u;

const WANT_DRAW = 0u;
const WANT_TOP = 1u;
const WANT_SCORE = 2u;

const NOWHERE = 0xFFFFFFFFu;

fn word(state: u32, field: u32) -> u32 {
    return requests[state * REQUEST_WORDS + field];
}

fn number(state: u32, field: u32) -> f32 {
    return bitcast<f32>(word(state, field));
}

fn id_at(position: u32) -> u32 {
    if params.is_listed != 0u {
        return params.first_id + list[position];
    }
    return params.first_id + position;
}

fn position_of(id: u32) -> u32 {
    var low = 0u;
    for (var step = 1u << firstLeadingBit(params.positions); step > 0u; step /= 2u) {
        if low + step < params.positions && id_at(low + step) <= id {
            low += step;
        }
    }
    return select(NOWHERE, low, id_at(low) == id);
}
