// IQ3_S: a span is 32 weights, and `side` holds the grid. kernels/src/format/iq3_s.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 8u * 110u;
    let group = span % 8u;
    let tops = load_u8(block + 66u + group);
    let signs = load_u32(block + 74u + 4u * group);
    let first = points(load_u32(block + 2u + 8u * group), tops, signs);
    let second = points(load_u32(block + 6u + 8u * group), tops >> 4u, signs >> 16u);
    let scale = f32(2u * ((load_u8(block + 106u + group / 2u) >> (group % 2u * 4u)) & 15u) + 1u) * load_f16(block);
    return Codes(first, second, vec2(scale), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}

// Four points with their signs, plus 128. Magnitudes are odd, so flipping all bits but the lowest negates one.
fn points(lows: u32, tops: u32, signs: u32) -> vec4u {
    let at = bytes_of(lows) | ((vec4(tops) << vec4(8u, 7u, 6u, 5u)) & vec4(256u));
    return vec4(side[at.x], side[at.y], side[at.z], side[at.w]) ^ (spread_bits(signs) * 0xFEu) ^ vec4(0x80808080u);
}
