// Large batches, bound by arithmetic. A workgroup multiplies TILE_ROWS rows by TILE_TOKENS tokens. At each step it
// decodes STEP_SPANS spans of its rows into workgroup memory, once, beside the same columns of its tokens. Each thread
// then multiplies ROWS rows by TOKENS tokens in registers.
//
// A tiles_*.wgsl gives STEP_SPANS, `fill_tiles` and `multiply_tiles`.
//
// Bindings: lib/table.wgsl, finish.wgsl and logits.wgsl.

#import project/logits
#import {tiles}
#constant ROW_THREADS TOKEN_THREADS ROWS TOKENS

const THREADS = ROW_THREADS * TOKEN_THREADS;
const TILE_ROWS = ROW_THREADS * ROWS;
const TILE_TOKENS = TOKEN_THREADS * TOKENS;

var<private> sums: array<array<f32, ROWS>, TOKENS>;

// The turns that the threads need to take this many things between them.
fn turns(things: u32) -> u32 {
    return (things + THREADS - 1u) / THREADS;
}

// A thread's rows and tokens in the tile. Adjacent threads take adjacent rows, so that they write adjacent logits.
fn tile_row(thread: u32, r: u32) -> u32 {
    return r * ROW_THREADS + thread % ROW_THREADS;
}

fn tile_token(thread: u32, t: u32) -> u32 {
    return t * TOKEN_THREADS + thread / ROW_THREADS;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = group.y * TILE_ROWS;
    let first_token = group.x * TILE_TOKENS;
    for (var span = 0u; span < params.spans; span += STEP_SPANS) {
        fill_tiles(thread, first_row, first_token, span);
        workgroupBarrier();
        multiply_tiles(thread, min(params.spans - span, STEP_SPANS));
        workgroupBarrier();
    }

    for (var t = 0u; t < TOKENS; t++) {
        for (var r = 0u; r < ROWS; r++) {
            store_logit(first_row + tile_row(thread, r), first_token + tile_token(thread, t), sums[t][r]);
        }
    }
}
