// The caller's hidden states, in f32 or f16, at any offset.
//
// Binding 1: Staging. Binding 2: the states.

// Only the conversion by bits is sure to keep infinities and NaN.
#import lib/half_bits

struct Staging {
    first_value: u32,
    // Whether the values are f16, two to a word.
    are_halves: u32,
    // Where project/stage_floats.wgsl puts a quad, in slots.
    span_stride: u32,
    quad_stride: u32,
    // Whether the states are to be sampled, so that each needs a blank board.
    clears_board: u32,
}

@group(0) @binding(1) var<uniform> staging: Staging;
@group(0) @binding(2) var<storage, read> hidden: array<u32>;

// Infinity becomes NaN, which a soft-cap cannot hide from the sampler.
fn value(at: u32) -> f32 {
    var bits = hidden[at >> staging.are_halves];
    if staging.are_halves != 0u {
        bits = bitcast<u32>(halves(bits >> (at % 2u * 16u)).x);
    }
    return bitcast<f32>(select(bits, bits | 0x00400000u, (bits & 0x7F800000u) == 0x7F800000u));
}
