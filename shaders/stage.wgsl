// Copies hidden states into the order in which a projection kernel reads them, so that its loads are aligned and
// coalesced whatever the format, the width and the caller's offset. A workgroup copies THREADS quads of one token.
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
@group(0) @binding(3) var<storage, read_write> staged: array<vec4f>;

// Infinity becomes NaN, which a soft-cap cannot hide from the sampler.
fn value(at: u32) -> f32 {
    var bits = hidden[at >> params.are_halves];
    if params.are_halves != 0u {
        bits = bitcast<u32>(halves(bits >> (at % 2u * 16u)).x);
    }
    return bitcast<f32>(select(bits, bits | 0x00400000u, (bits & 0x7F800000u) == 0x7F800000u));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let span = id.x / QUADS;
    let quad = id.x % QUADS;
    if span >= SPANS {
        return;
    }
    let columns = quad_column(span, quad) + vec4(0u, 1u, 2u, 3u);
    let at = params.first_value + id.y * WIDTH + min(columns, vec4(WIDTH - 1u));
    let values = vec4(value(at.x), value(at.y), value(at.z), value(at.w));
    let slot = id.y * SPANS * QUADS + span * params.span_stride + quad * params.quad_stride;
    staged[slot] = select(vec4f(), values, columns < vec4(WIDTH));
}
