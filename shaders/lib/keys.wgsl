// Scores as integers that order the same way, so that ties, infinities and NaN behave alike on every device.

const MINUS_INFINITY = 0xFF800000u;
const PLUS_INFINITY = 0x7F800000u;

// The key of minus infinity, and of a token that is masked.
const NO_KEY = 0u;
// No token that can be had has a lower key.
const LEAST_KEY = 1u;
// The key of plus infinity. Only NaN's is larger.
const INFINITE_KEY = 0xFF800000u;

fn key_of(bits: u32) -> u32 {
    let magnitude = bits & 0x7FFFFFFFu;
    let negative = bits != magnitude && magnitude <= 0x7F800000u;
    return select(select(0x80000000u + magnitude, 0x80000000u - magnitude, negative), NO_KEY, bits == MINUS_INFINITY);
}

fn bits_of(key: u32) -> u32 {
    return select(key - 0x80000000u, 0u - key, key < 0x80000000u);
}

fn score_of(key: u32) -> f32 {
    return bitcast<f32>(bits_of(key));
}

// By the bits, as Metal compiles with fast math.
fn is_finite(bits: u32) -> bool {
    return (bits & PLUS_INFINITY) != PLUS_INFINITY;
}
