// The projection of a sampled token. A workgroup multiplies one segment of rows by TOKENS states, through
// project/streaming.wgsl, and ranks it. The logits never leave workgroup memory. States lie along x, and segments along y.
//
// Bindings: lib/table.wgsl, project/finish.wgsl, project/take_*.wgsl and ranking.wgsl.

#import project/streaming
#import sample/ranking
#import {take}

const THREADS = TEAMS * LANES;

var<workgroup> segment_logits: array<u32, TOKENS * SEGMENT_ROWS>;

// Among the rows of this dispatch.
var<private> segment_start: u32;

fn put_logit(row: u32, token: u32, logit: f32) {
    segment_logits[token % TOKENS * SEGMENT_ROWS + row % SEGMENT_ROWS] = bitcast<u32>(logit);
}

fn segment_logit(state: u32, row: u32) -> u32 {
    return segment_logits[state % TOKENS * SEGMENT_ROWS + row];
}

fn segment_id(row: u32) -> u32 {
    return selection.first_id + params.piece_start + piece_row(segment_start + row);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = group.y * SEGMENT_ROWS;
    let rows = min(params.rows - first_row, SEGMENT_ROWS);
    let first_state = group.x * TOKENS;
    let states = min(params.tokens - first_state, TOKENS);
    segment_start = first_row;
    for (var row = 0u; row < rows; row += TEAMS * ROWS) {
        stream(first_row + row, first_state, thread);
        workgroupBarrier();
    }
    for (var state = 0u; state < states; state++) {
        rank_segment(first_state + state, params.first_segment + group.y, rows, thread);
    }
}
