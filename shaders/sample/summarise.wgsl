// Ranks logits that a kernel for large batches has written out. A workgroup takes one block of one state, with the
// blocks along x.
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

var<private> block_start: u32;

fn block_logit(state: u32, row: u32) -> u32 {
    return logits[state * params.rows + block_start + row];
}

fn block_id(row: u32) -> u32 {
    if params.is_listed != 0u {
        return selection.first_id + list[block_start + row];
    }
    return selection.first_id + block_start + row;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = group.x * BLOCK_ROWS;
    block_start = first_row;
    rank_block(group.y, group.x, min(params.rows - first_row, BLOCK_ROWS), thread);
}
