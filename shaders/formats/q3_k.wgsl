// Q3_K: a span is two adjacent runs. kernels/src/format/q3_k.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 8u * 110u;
    let group = span % 8u;
    let tops = load32(block);
    let bits = load32(block + 32u + group / 4u * 32u);
    let shift = vec4(group % 4u * 2u);
    let two = vec4(0x03030303u);
    let one = vec4(0x01010101u);
    let first = ((bits[0] >> shift) & two) | (((tops[0] >> vec4(group)) & one) << vec4(2u));
    let second = ((bits[1] >> shift) & two) | (((tops[1] >> vec4(group)) & one) << vec4(2u));
    let low = vec2(load_u16(block + 96u + group % 4u * 2u)) >> (vec2(0u, 8u) + group / 4u * 4u);
    let high = vec2(load_u16(block + 104u + group % 2u * 2u)) >> (vec2(0u, 8u) + group / 2u * 2u);
    let scales = (vec2f((low & vec2(15u)) | ((high & vec2(3u)) << vec2(4u))) - 32.0) * load_f16(block + 108u);
    return Codes(first, second, scales, vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
