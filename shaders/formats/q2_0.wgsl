// Q2_0: a span is half of a block. kernels/src/format/q2_0.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

// The 16 codes of a word, as a byte each.
fn spread_pairs(word: u32) -> vec4u {
    let bytes = bytes_of(word);
    let nibbles = (bytes | (bytes << vec4(12u))) & vec4(0x000F000Fu);
    return (nibbles | (nibbles << vec4(6u))) & vec4(0x03030303u);
}

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 2u * 18u;
    let codes = block + 2u + span % 2u * 8u;
    return Codes(spread_pairs(load_u32(codes)), spread_pairs(load_u32(codes + 4u)), vec2(load_f16(block)), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
