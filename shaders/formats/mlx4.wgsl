// MLX4: a span is 32 codes. src/format/mlx.rs has the layout.

#import lib/table

alias Span = vec4u;

fn load_span(row: u32, span: u32) -> Span {
    return load16(row + span * 16u);
}

fn quad_weights(words: Span, quad: u32) -> vec4f {
    return vec4f((vec4(words[quad / 2u] >> (quad % 2u * 16u)) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u));
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
