// NVFP4: a span is half a block, so two runs with a scale each. kernels/src/format/fp4.rs has the layout.

#import lib/table
#import lib/codes
#import lib/fp4

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 2u * 36u;
    let pairs = load16(block + 4u + span % 2u * 16u);
    let low = fp4_codes(low_nibbles(pairs));
    let high = fp4_codes(high_nibbles(pairs));
    let bytes = bytes_of(load_u16(block + span % 2u * 2u)).xy;
    let bits = select(bytes & vec2(0x7Fu), vec2u(), bytes == vec2(0x7Fu));
    let scales = select(bitcast<vec2f>((bits + (119u << 3u)) << vec2(20u)), vec2f(bits) / 1024.0, bits < vec2(8u));
    return Codes(vec4(low.xy, high.xy), vec4(low.zw, high.zw), scales, vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
