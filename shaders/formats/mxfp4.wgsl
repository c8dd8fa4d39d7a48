// MXFP4: a span is a block. kernels/src/format/fp4.rs has the layout.

#import lib/table
#import lib/codes
#import lib/fp4

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span * 17u;
    let pairs = load16(block + 1u);
    let power = load_u8(block);
    let scale = bitcast<f32>(select((power - 1u) << 23u, 0x00200000u << (power & 1u), power < 2u));
    return Codes(fp4_codes(low_nibbles(pairs)), fp4_codes(high_nibbles(pairs)), vec2(scale), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
