// BF16: a span is eight weights, each the top half of an f32.

#import lib/table

alias Span = vec4u;

fn load_span(row: u32, span: u32) -> Span {
    return load16(row + span * 16u);
}

fn quad_weights(words: Span, quad: u32) -> vec4f {
    let pair = select(words.xy, words.zw, quad == 1u);
    return bitcast<vec4f>(vec4(pair.x << 16u, pair.x & 0xFFFF0000u, pair.y << 16u, pair.y & 0xFFFF0000u));
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
