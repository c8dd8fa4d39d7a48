// Q8_0: a span is a block. src/format/q8_0.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span * 34u;
    let scale = load_f16(block);
    let codes = load32(block + 2u);
    // Flipping the sign bit adds 128.
    let flip = vec4(0x80808080u);
    return Codes(codes[0] ^ flip, codes[1] ^ flip, vec2(scale), vec2(128.0 * scale));
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
