// MLX4: a span is 32 codes, whose runs are the even columns and the odd ones. kernels/src/format/mlx.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let pairs = load16(row + span * 16u);
    return Codes(low_nibbles(pairs), high_nibbles(pairs), vec2(1.0), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    let two_each = vec2(codes.first[quad / 2u], codes.second[quad / 2u]) >> vec2(quad % 2u * 16u);
    return vec4f(vec4(two_each, two_each >> vec2(8u)) & vec4(0xFFu));
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
