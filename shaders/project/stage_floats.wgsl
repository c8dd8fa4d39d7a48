// States as they are, a quad to a slot, padded with zeros to whole spans.

#import project/staged

const STAGED_PARTS = SPANS * QUADS;

fn stage_part(token: u32, part: u32) {
    let span = part / QUADS;
    let quad = part % QUADS;
    let values = values_at(token, quad_column(span, quad) + vec4(0u, 1u, 2u, 3u));
    staged[token * TOKEN_SLOTS + span * staging.span_stride + quad * staging.quad_stride] = bitcast<vec4u>(values);
}
