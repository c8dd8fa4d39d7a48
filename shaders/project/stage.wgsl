// Stages hidden states for a projection. A workgroup takes THREADS parts of one token.
//
// Bindings: staged.wgsl and lib/states.wgsl. 13: lib/board.wgsl.

#import lib/board
#import {staging}
#constant THREADS

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    // The first workgroup of each token clears its board, which saves a token a command.
    if staging.clears_board != 0u && id.x < THREADS {
        for (var at = id.x; at < BOARD_WORDS; at += THREADS) {
            atomicStore(&board[id.y * BOARD_WORDS + at], 0u);
        }
    }
    if id.x < STAGED_PARTS {
        stage_part(id.y, id.x);
    }
}
