// An optimiser's step on some distinct rows of a piece of an f32 table. A thread takes one weight, with the rows along
// y. sgd.wgsl or adam.wgsl gives `direction`. kernels/src/train/step.rs is the twin.
//
// Binding 0: the piece. 1: Updating. 2: the gradients. 3: the rows, counted from the start of the piece.

#import {direction}
#constant THREADS

struct Updating {
    width: u32,
    size: f32,
    mean_share: f32,
    square_share: f32,
    epsilon: f32,
}

@group(0) @binding(0) var<storage, read_write> weights: array<f32>;
@group(0) @binding(1) var<uniform> params: Updating;
@group(0) @binding(2) var<storage, read> gradients: array<f32>;
@group(0) @binding(3) var<storage, read> rows: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x < params.width {
        let at = rows[thread.y] * params.width + thread.x;
        weights[at] -= params.size * direction(at, gradients[thread.y * params.width + thread.x]);
    }
}
