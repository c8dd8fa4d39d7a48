// Ranks logits that a kernel for large batches has written out. A workgroup takes one segment of one state, with the
// segments along x.
//
// Binding 1: Summarising. 3: the logits, state by state. 6: the row of each, if they are listed. And ranking.wgsl.

#import sample/ranking
#constant THREADS

struct Summarising {
    // The logits of a state.
    rows: u32,
    is_listed: u32,
}

@group(0) @binding(1) var<uniform> params: Summarising;
@group(0) @binding(3) var<storage, read> logits: array<u32>;
@group(0) @binding(6) var<storage, read> list: array<u32>;

var<private> segment_start: u32;

fn segment_logit(state: u32, row: u32) -> u32 {
    return logits[state * params.rows + segment_start + row];
}

fn segment_id(row: u32) -> u32 {
    if params.is_listed != 0u {
        return selection.first_id + list[segment_start + row];
    }
    return selection.first_id + segment_start + row;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = group.x * SEGMENT_ROWS;
    segment_start = first_row;
    rank_segment(group.y, group.x, min(params.rows - first_row, SEGMENT_ROWS), thread);
}
