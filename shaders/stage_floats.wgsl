// Stages states as they are. A workgroup copies THREADS quads of one token.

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
    staged[slot] = bitcast<vec4u>(select(vec4f(), values, columns < vec4(WIDTH)));
}
