// Q4_K: a span is 16 bytes of codes, so half each of two adjacent groups. kernels/src/format/q4_k.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 8u * 144u;
    let factors = k_factors(load16(block), span % 8u / 2u);
    let pairs = load16(block + 16u + span % 8u * 16u);
    return Codes(low_nibbles(pairs), high_nibbles(pairs), factors.xy, factors.zw);
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span / 2u * 64u + span % 2u * 16u + quad / 4u * 32u + quad % 4u * 4u;
}
