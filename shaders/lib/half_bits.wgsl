// The two f16 values in a word, by arithmetic on normal numbers alone: `unpack2x16float` may flush subnormals.

fn halves(word: u32) -> vec2f {
    let bits = vec2(word << 16u, word);
    let magnitude = (bits >> vec2(3u)) & vec2(0x0FFFE000u);
    let normal = magnitude + vec2(112u << 23u);
    // Read as a normal number, a subnormal 2^-14 * f is 2^-15 * (1 + f). Undoing that gives less than it for a
    // subnormal, and no less for a normal.
    let finite = min(bitcast<vec2f>(normal), bitcast<vec2f>(normal) * 2.0 - 0x1p-14f);
    // A NaN comes out quiet, as it does on a CPU.
    let special = normal | select(vec2(0x7F800000u), vec2(0x7FC00000u), magnitude > vec2(0x0F800000u));
    let unsigned = select(bitcast<vec2u>(finite), special, magnitude >= vec2(0x0F800000u));
    return bitcast<vec2f>(unsigned | (bits & vec2(0x80000000u)));
}
