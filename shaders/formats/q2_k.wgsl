// Q2_K: a span is two adjacent runs. kernels/src/format/q2_k.rs has the layout.

#import lib/table
#import lib/codes

alias Span = Codes;

fn load_span(row: u32, span: u32) -> Span {
    let block = row + span / 8u * 84u;
    let bits = load32(block + 16u + span % 8u / 4u * 32u);
    let shift = vec4(span % 4u * 2u);
    let mask = vec4(0x03030303u);
    let factors = vec2(load_u16(block + span % 8u * 2u)) >> vec2(0u, 8u);
    let scales = vec2f(factors & vec2(15u)) * load_f16(block + 80u);
    let mins = vec2f((factors >> vec2(4u)) & vec2(15u)) * load_f16(block + 82u);
    return Codes((bits[0] >> shift) & mask, (bits[1] >> shift) & mask, scales, mins);
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
