// Copies hidden states into the order in which a projection kernel reads them, so that its loads are aligned and
// coalesced whatever the format, the width and the caller's offset. A workgroup copies THREADS quads of one token.
//
// Binding 1: Params. Binding 2: the caller's states. Binding 3: the staged states, padded with zeros to whole spans.

struct Params {
    first_value: u32,
    // In quads. A token is SPANS * QUADS of them either way.
    span_stride: u32,
    quad_stride: u32,
}

@group(0) @binding(1) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read> hidden: array<f32>;
@group(0) @binding(3) var<storage, read_write> staged: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let span = id.x / QUADS;
    let quad = id.x % QUADS;
    if span >= SPANS {
        return;
    }
    let columns = quad_column(span, quad) + vec4(0u, 1u, 2u, 3u);
    let at = params.first_value + id.y * WIDTH + min(columns, vec4(WIDTH - 1u));
    let values = vec4(hidden[at.x], hidden[at.y], hidden[at.z], hidden[at.w]);
    let slot = id.y * SPANS * QUADS + span * params.span_stride + quad * params.quad_stride;
    staged[slot] = select(vec4f(), values, columns < vec4(WIDTH));
}
