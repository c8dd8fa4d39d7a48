// IQ4_NL: a span is a block. kernels/src/format/iq4.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span * 18u;
    let pairs = load16(block + 2u);
    return Codes(low_nibbles(pairs), high_nibbles(pairs), vec2(load_f16(block)), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return uneven_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
