// Q6_K: a span is 16 bytes of low bits, so half each of two groups 64 apart. src/format/q6_k.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 8u * 210u;
    let side = span % 8u / 4u;
    let run = span % 4u;
    let pairs = load16(block + span % 8u * 16u);
    let tops = load16(block + 128u + side * 32u + run % 2u * 16u) >> vec4(run & 2u);
    let mask = vec4(0x30303030u);
    let scale = block + 192u + side * 8u + run;
    let scales = vec2(load_i8(scale), load_i8(scale + 4u)) * load_f16(block + 208u);
    let first = low_nibbles(pairs) | ((tops << vec4(4u)) & mask);
    return Codes(first, high_nibbles(pairs) | (tops & mask), scales, 32.0 * scales);
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span / 4u * 128u + span % 4u * 16u + quad / 4u * 64u + quad % 4u * 4u;
}
