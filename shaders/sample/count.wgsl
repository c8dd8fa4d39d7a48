// Counts, for one state's penalties, the ids that earlier steps left on the GPU. A thread takes one of them.
//
// Binding 1: Counting. 2: the ids. 13: lib/board.wgsl, whose counts start as zeros.

#import lib/board
#constant THREADS

struct Counting {
    // The earliest id that counts, how many do, and the distance from each to the next.
    first_step: u32,
    steps: u32,
    step_stride: u32,
    // The ids that have a count, and where on the board the first one's is.
    first_id: u32,
    ids: u32,
    first_count: u32,
}

@group(0) @binding(1) var<uniform> params: Counting;
@group(0) @binding(2) var<storage, read> drawn: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x >= params.steps {
        return;
    }
    let row = drawn[params.first_step + thread.x * params.step_stride] - params.first_id;
    if row < params.ids {
        atomicAdd(&board[params.first_count + row], 1u);
    }
}
