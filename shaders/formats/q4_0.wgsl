// Q4_0: a span is a block. kernels/src/format/q4_0.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span * (SCALE_BYTES + 16u);
    let pairs = load16_after(block, SCALE_BYTES);
    return Codes(low_nibbles(pairs), high_nibbles(pairs), vec2(block_scale(block)), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
