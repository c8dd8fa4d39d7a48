// How streaming.wgsl multiplies a loaded span of codes with packed byte products, on states from stage_bytes.wgsl.
//
// CODE_BIAS is taken off each code to make it a signed byte.

#import project/streaming
#import lib/codes
#constant CODE_BIAS

fn run_product(codes: vec4u, levels: vec4u) -> i32 {
    let signed_codes = codes ^ vec4(CODE_BIAS * 0x01010101u);
    return dot4I8Packed(signed_codes.x, levels.x) + dot4I8Packed(signed_codes.y, levels.y)
        + dot4I8Packed(signed_codes.z, levels.z) + dot4I8Packed(signed_codes.w, levels.w);
}

fn multiply(span: u32) {
    for (var t = 0u; t < TOKENS; t++) {
        let first = staged[tokens[t] + span];
        let second = staged[tokens[t] + SPANS + span];
        let terms = bitcast<vec4f>(staged[tokens[t] + 2u * SPANS + span]);
        for (var r = 0u; r < ROWS; r++) {
            let codes = loaded[r].span;
            let products = vec2f(vec2(run_product(codes.first, first), run_product(codes.second, second)));
            let offsets = codes.offsets - f32(CODE_BIAS) * codes.scales;
            sums[t][r] += dot(products * codes.scales, terms.xy) - dot(offsets, terms.zw);
        }
    }
}
