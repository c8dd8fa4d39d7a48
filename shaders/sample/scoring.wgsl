// The parameters of the shaders of a recorded call for candidates and log-probabilities.
//
// Binding 1: Scoring.

#constant THREADS

struct Scoring {
    states: u32,
    // Of the whole head.
    rows: u32,
    // Where the app's array starts in its binding, in words.
    first_value: u32,
    // The words from one state's result to the next.
    result_stride: u32,
    // The candidates that a state has room for.
    count: u32,
    // Whether they have been cut to a top-k, which top-p and min-p then apply to.
    is_filtered: u32,
}

@group(0) @binding(1) var<uniform> params: Scoring;
