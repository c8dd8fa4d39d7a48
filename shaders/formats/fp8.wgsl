// FP8: a span is 16 weights. kernels/src/format/minifloat.rs has the layout.

#import lib/table
#import lib/codes

alias Span = vec4u;

fn load_span(row: u32, span: u32) -> Span {
    return load16(row + span * 16u);
}

fn quad_weights(words: Span, quad: u32) -> vec4f {
    let bytes = bytes_of(words[quad]);
    let c = bytes & vec4(0x7Fu);
    let finite = select((c + (120u << 3u)) << vec4(20u), bitcast<vec4u>(vec4f(c) * 0x1p-9f), c < vec4(8u));
    return bitcast<vec4f>(select(finite, vec4(0x7FF00000u), c == vec4(0x7Fu)) | ((bytes ^ c) << vec4(24u)));
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
