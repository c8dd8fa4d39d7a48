// SFP: a span is 16 weights. kernels/src/format/minifloat.rs has the layout.

#import lib/table
#import lib/codes

alias Span = vec4u;

fn load_span(row: u32, span: u32) -> Span {
    return load16(row + span * 16u);
}

fn quad_weights(words: Span, quad: u32) -> vec4f {
    let bytes = bytes_of(words[quad]);
    let c = bytes & vec4(0x7Fu);
    // Doubling the codes below 64 gives them a third mantissa bit.
    let magnitude = (c + min(c, vec4(64u)) + (104u << 3u)) << vec4(20u);
    return bitcast<vec4f>(select(magnitude | ((bytes ^ c) << vec4(24u)), vec4(0u), c == vec4(0u)));
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
