// Tells the ranking which token of each state to score, when only the GPU knows that. A thread takes one state.
//
// Binding 1: Scoring. 2: the ids. And lib/board.wgsl and lib/status.wgsl.

#import lib/board
#import lib/status
#import sample/scoring

@group(0) @binding(2) var<storage, read> tokens: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x >= params.states {
        return;
    }
    let id = tokens[params.first_value + thread.x];
    if id < params.rows {
        atomicStore(&board[thread.x * BOARD_WORDS + AIM], id + 1u);
    } else {
        atomicOr(&status, ID_OUT_OF_RANGE);
    }
}
