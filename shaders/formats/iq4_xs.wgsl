// IQ4_XS: a span is a group. kernels/src/format/iq4.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 8u * 136u;
    let group = span % 8u;
    let low = (load_u32(block + 4u) >> (4u * group)) & 15u;
    let high = (load_u16(block + 2u) >> (2u * group)) & 3u;
    let scale = (f32(low | (high << 4u)) - 32.0) * load_f16(block);
    let pairs = load16(block + 8u + 16u * group);
    return Codes(low_nibbles(pairs), high_nibbles(pairs), vec2(scale), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return uneven_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
