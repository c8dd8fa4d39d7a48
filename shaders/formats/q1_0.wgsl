// Q1_0: a span is a quarter of a block, and its codes are 0 and 2. kernels/src/format/q1_0.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 4u * 18u;
    let bits = load_u32(block + 2u + span % 4u * 4u);
    return Codes(2u * spread_bits(bits), 2u * spread_bits(bits >> 16u), vec2(load_f16(block)), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
