// The span of a block format: two runs of 16 codes, a byte each, where a weight is scale * (code - ZERO) - min.
// A format has a ZERO or mins, and never both.

#import lib/table
#constant ZERO RUNS_ALTERNATE

const HAS_MINS = ZERO == 0u;

struct Codes {
    first: vec4u,
    second: vec4u,
    scales: vec2f,
    mins: vec2f,
}

fn bytes_of(word: u32) -> vec4u {
    return vec4(word & 0xFFu, (word >> 8u) & 0xFFu, (word >> 16u) & 0xFFu, word >> 24u);
}

fn low_nibbles(words: vec4u) -> vec4u {
    return words & vec4(0x0F0F0F0Fu);
}

fn high_nibbles(words: vec4u) -> vec4u {
    return low_nibbles(words >> vec4(4u));
}

fn code_weights(codes: Codes, quad: u32) -> vec4f {
    let run = quad / 4u;
    let word = select(codes.first, codes.second, run == 1u)[quad % 4u];
    if HAS_MINS {
        return vec4f(bytes_of(word)) * codes.scales[run] - codes.mins[run];
    }
    return (vec4f(bytes_of(word)) - f32(ZERO)) * codes.scales[run];
}

// The columns of a word's codes. The first run has words 0 to 3.
fn code_columns(span: u32, word: u32) -> vec4u {
    if RUNS_ALTERNATE != 0u {
        return span * SPAN + word % 4u * 8u + word / 4u + vec4(0u, 2u, 4u, 6u);
    }
    return quad_column(span, word) + vec4(0u, 1u, 2u, 3u);
}

// The scales of groups 2 * pair and 2 * pair + 1, then their mins, from the first 16 bytes of a Q4_K block.
fn k_factors(header: vec4u, pair: u32) -> vec4f {
    let early = header.yz & vec2(0x3F3F3F3Fu);
    let late = (vec2(header.w, header.w >> 4u) & vec2(0x0F0F0F0Fu)) | ((header.yz >> vec2(2u)) & vec2(0x30303030u));
    let both = select(early, late, pair >= 2u) >> vec2(pair % 2u * 16u);
    return vec4f(vec4(bytes_of(both.x).xy, bytes_of(both.y).xy)) * halves(header.x).xxyy;
}

// Bits 0 to 15 of `bits`, each as the lowest bit of a byte.
fn spread_bits(bits: u32) -> vec4u {
    return (((vec4(bits) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u)) * 0x00204081u) & vec4(0x01010101u);
}

// The codes of Q5_0 and Q5_1, from the word of top bits at `byte` and the nibbles after it.
fn five_bit_codes(byte: u32, scale: f32, min: f32) -> Codes {
    let tops = load_u32(byte);
    let pairs = load16(byte + 4u);
    let first = low_nibbles(pairs) | (spread_bits(tops) << vec4(4u));
    return Codes(first, high_nibbles(pairs) | (spread_bits(tops >> 16u) << vec4(4u)), vec2(scale), vec2(min));
}

// The weights of IQ4_NL and IQ4_XS. The constants are their 16 values, as signed bytes.
fn uneven_weights(codes: Codes, quad: u32) -> vec4f {
    let code = bytes_of(select(codes.first, codes.second, quad >= 4u)[quad % 4u]);
    let second = (code & vec4(4u)) != vec4(0u);
    let low = select(vec4(0xBFAD9881u), vec4(0xF6EADDCFu), second);
    let high = select(vec4(0x26190D01u), vec4(0x71594535u), second);
    let word = select(low, high, code >= vec4(8u));
    return vec4f(bitcast<vec4i>(word << (24u - code % 4u * 8u)) >> vec4(24u)) * codes.scales.x;
}
