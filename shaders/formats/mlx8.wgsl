// MLX8: a span is 16 codes. kernels/src/format/mlx.rs has the layout.

#import lib/table
#import lib/codes

alias Span = vec4u;

fn load_span(row: u32, span: u32) -> Span {
    return load16(row + span * 16u);
}

fn quad_weights(words: Span, quad: u32) -> vec4f {
    return vec4f(bytes_of(words[quad]));
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
