// A format whose span is a stream of 32 codes of CODE_BITS bits, lowest first. The importer gives CODE_BITS.

#import lib/table
#import lib/codes

alias Span = Codes;

// Past the span's last word, it is that one again.
fn packed_word(byte: u32, index: u32) -> u32 {
    let at = byte + 4u * min(index, CODE_BITS - 1u);
    if ALIGNMENT >= 4u {
        return load_word(at / 4u);
    }
    return load_u32(at);
}

// A quad's codes, as a byte each.
fn packed_quad(byte: u32, quad: u32) -> u32 {
    let first = quad * 4u * CODE_BITS;
    var bits = packed_word(byte, first / 32u) >> (first % 32u);
    if first % 32u + 4u * CODE_BITS > 32u {
        bits |= packed_word(byte, first / 32u + 1u) << (32u - first % 32u);
    }
    const PAIR = (1u << (2u * CODE_BITS)) - 1u;
    const CODES = ((1u << CODE_BITS) - 1u) * 0x00010001u;
    let pairs = (bits & PAIR) | ((bits << (16u - 2u * CODE_BITS)) & (PAIR << 16u));
    return (pairs & CODES) | ((pairs << (8u - CODE_BITS)) & (CODES << 8u));
}

fn packed_run(byte: u32, quad: u32) -> vec4u {
    let early = vec2(packed_quad(byte, quad), packed_quad(byte, quad + 1u));
    return vec4(early, packed_quad(byte, quad + 2u), packed_quad(byte, quad + 3u));
}

fn load_span(row: u32, span: u32) -> Span {
    let byte = row + span * 4u * CODE_BITS;
    return Codes(packed_run(byte, 0u), packed_run(byte, 4u), vec2(1.0), vec2f());
}

fn quad_weights(codes: Span, quad: u32) -> vec4f {
    return code_weights(codes, quad);
}

fn quad_column(span: u32, quad: u32) -> u32 {
    return span * SPAN + quad * 4u;
}
