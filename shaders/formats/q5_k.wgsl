// Q5_K: a span is half each of two adjacent groups. kernels/src/format/q5_k.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 8u * 176u;
    let pair = span % 8u / 2u;
    let factors = k_factors(load16(block), pair);
    let tops = load16(block + 16u + span % 2u * 16u) >> vec4(2u * pair);
    let pairs = load16(block + 48u + span % 8u * 16u);
    let mask = vec4(0x10101010u);
    let first = low_nibbles(pairs) | ((tops << vec4(4u)) & mask);
    return Codes(first, high_nibbles(pairs) | ((tops << vec4(3u)) & mask), factors.xy, factors.zw);
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span / 2u * 64u + span % 2u * 16u + quad / 4u * 32u + quad % 4u * 4u;
}
