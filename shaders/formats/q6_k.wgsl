// Q6_K: a span is 16 bytes of low bits, so half each of two groups 64 apart. kernels/src/format/q6_k.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 8u * (208u + SCALE_BYTES);
    let side = span % 8u / 4u;
    let run = span % 4u;
    let pairs = load16_within(block, span % 8u * 4u);
    let tops = load16_within(block, 32u + side * 8u + run % 2u * 4u) >> vec4(run & 2u);
    let mask = vec4(0x30303030u);
    let scale = block + 192u + side * 8u + run;
    let scale_words = vec2(load_word(scale / 4u), load_word(scale / 4u + 1u));
    let scales = vec2f(bitcast<vec2i>(scale_words << vec2(24u - scale % 4u * 8u)) >> vec2(24u));
    let first = low_nibbles(pairs) | ((tops << vec4(4u)) & mask);
    return Codes(first, high_nibbles(pairs) | (tops & mask), scales * block_scale(block + 208u), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span / 4u * 128u + span % 4u * 16u + quad / 4u * 64u + quad % 4u * 4u;
}
