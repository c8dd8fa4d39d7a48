// I8: a span is 16 signed bytes.

#import lib/table

alias Span = vec4u;

fn load_span(row: u32, span: u32) -> Span {
    return load16(row + span * 16u);
}

fn quad_weights(words: Span, quad: u32) -> vec4f {
    return vec4f(bitcast<vec4i>(vec4(words[quad]) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u));
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
