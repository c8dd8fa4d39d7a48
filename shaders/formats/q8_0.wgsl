// Q8_0: a span is a block. kernels/src/format/q8_0.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span * (SCALE_BYTES + 32u);
    let codes = load32_after(block, SCALE_BYTES);
    // Flipping the sign bit adds 128.
    let flip = vec4(0x80808080u);
    return Codes(codes[0] ^ flip, codes[1] ^ flip, vec2(block_scale(block)), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
