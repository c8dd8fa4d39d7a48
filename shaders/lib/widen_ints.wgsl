// Four codes as floats, by converting integers. AMD has an instruction for each byte of a word.

// What a widened code must be multiplied by.
const CODE_UNIT = 1.0;

fn widen(word: u32) -> vec4f {
    return vec4f((vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(0xFFu));
}
