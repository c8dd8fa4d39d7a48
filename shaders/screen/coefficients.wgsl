// From some rows' products with new directions to their learnt lines. A thread takes one row, and the pairs of
// directions lie along y. `pair` in kernels/src/sketch/encode.rs is the twin.
//
// Binding 0: a piece of the sketch. 1: its learnt lines. 2: the products, direction by direction, of `piece_rows` rows
// from row `piece_start` of the piece on.

#import screen/screening
#constant THREADS BITS GROUPS LINES

@group(0) @binding(0) var<storage, read> sketch: array<f32>;
@group(0) @binding(1) var<storage, read_write> learnt: array<u32>;
@group(0) @binding(2) var<storage, read> products: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x >= screening.piece_rows {
        return;
    }
    let row = screening.piece_start + thread.x;
    var both = vec2(products[2u * thread.y * screening.piece_rows + thread.x], 0.0);
    if 2u * thread.y + 1u < screening.learnt {
        both.y = products[(2u * thread.y + 1u) * screening.piece_rows + thread.x];
    }
    let norm = sketch[(row / BAND * LINES + GROUPS * BITS + NORM_LINE) * BAND + row % BAND];
    let halves = bitcast<vec2u>(vec2i(round(clamp(both / norm, vec2(-1.0), vec2(1.0)) * UNITS)));
    let line = row / BAND * ((screening.learnt + 1u) / 2u) + thread.y;
    learnt[line * BAND + row % BAND] = (halves.x & 0xFFFFu) | (halves.y << 16u);
}
