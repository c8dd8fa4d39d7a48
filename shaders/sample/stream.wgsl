// The projection of a sampled token. A workgroup multiplies one block of rows by TOKENS states, through
// project/streaming.wgsl, and ranks it. The logits never leave workgroup memory. States lie along x, and blocks along y.
//
// Bindings: lib/table.wgsl, project/finish.wgsl, project/take_*.wgsl and ranking.wgsl.

#import project/streaming
#import sample/ranking
#import {take}

const THREADS = TEAMS * LANES;

var<workgroup> block_logits: array<u32, TOKENS * BLOCK_ROWS>;

// Among the rows of this dispatch.
var<private> block_start: u32;

fn put_logit(row: u32, token: u32, logit: f32) {
    block_logits[token % TOKENS * BLOCK_ROWS + row % BLOCK_ROWS] = bitcast<u32>(logit);
}

fn block_logit(state: u32, row: u32) -> u32 {
    return block_logits[state % TOKENS * BLOCK_ROWS + row];
}

fn block_id(row: u32) -> u32 {
    return selection.first_id + params.piece_start + piece_row(block_start + row);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = group.y * BLOCK_ROWS;
    let rows = min(params.rows - first_row, BLOCK_ROWS);
    let first_state = group.x * TOKENS;
    let states = min(params.tokens - first_state, TOKENS);
    block_start = first_row;
    for (var row = 0u; row < rows; row += TEAMS * ROWS) {
        stream(first_row + row, first_state, thread);
        workgroupBarrier();
    }
    for (var state = 0u; state < states; state++) {
        rank_block(first_state + state, params.first_block + group.y, rows, thread);
    }
}
