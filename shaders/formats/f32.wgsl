// F32: a span is four weights.

#import lib/table

alias Span = vec4u;

fn load_span(row: u32, span: u32) -> Span {
    return load16(row + span * 16u);
}

fn quad_weights(words: Span, quad: u32) -> vec4f {
    return bitcast<vec4f>(words);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
