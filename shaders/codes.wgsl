// The span of a block format: two runs of 16 codes, a byte each, where a weight is scale * code - offset.

struct Codes {
    first: vec4u,
    second: vec4u,
    scales: vec2f,
    offsets: vec2f,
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
    return vec4f(bytes_of(word)) * codes.scales[run] - codes.offsets[run];
}

// The scales of groups 2 * pair and 2 * pair + 1, then their mins, from the first 16 bytes of a Q4_K block.
fn k_factors(header: vec4u, pair: u32) -> vec4f {
    let early = header.yz & vec2(0x3F3F3F3Fu);
    let late = (vec2(header.w, header.w >> 4u) & vec2(0x0F0F0F0Fu)) | ((header.yz >> vec2(2u)) & vec2(0x30303030u));
    let both = select(early, late, pair >= 2u) >> vec2(pair % 2u * 16u);
    return vec4f(vec4(bytes_of(both.x).xy, bytes_of(both.y).xy)) * halves(header.x).xxyy;
}
