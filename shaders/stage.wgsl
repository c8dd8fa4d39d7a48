// Copies hidden states into the order in which a projection kernel reads them, so that its loads are aligned and
// coalesced whatever the format, the width and the caller's offset. Another file has the entry point.
//
// Binding 1: Params. Binding 2: the caller's states. Binding 3: the staged states, padded with zeros to whole spans.

struct Params {
    first_value: u32,
    // In quads. A token is SPANS * QUADS of them either way.
    span_stride: u32,
    quad_stride: u32,
    // Whether the caller's values are f16, two to a word.
    are_halves: u32,
}

@group(0) @binding(1) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read> hidden: array<u32>;
@group(0) @binding(3) var<storage, read_write> staged: array<vec4u>;

// Infinity becomes NaN, which a soft-cap cannot hide from the sampler.
fn value(at: u32) -> f32 {
    var bits = hidden[at >> params.are_halves];
    if params.are_halves != 0u {
        bits = bitcast<u32>(halves(bits >> (at % 2u * 16u)).x);
    }
    return bitcast<f32>(select(bits, bits | 0x00400000u, (bits & 0x7F800000u) == 0x7F800000u));
}
