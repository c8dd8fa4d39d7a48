// Q5_1: a span is a block. kernels/src/format/q5.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span * 24u;
    return five_bit_codes(block + 4u, load_f16(block), -load_f16(block + 2u));
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
