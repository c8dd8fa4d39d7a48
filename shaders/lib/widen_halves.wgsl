// Four codes as floats, with no conversion of integers: a byte in the low bits of an f16 is that many times 2^-24,
// exactly. Apple's GPUs multiply an f16 into an f32 sum as it is, and convert integers at a quarter of the rate.
//
// Only for devices on which measure/trial_half.wgsl saw subnormals survive.

// What a widened code must be multiplied by.
const CODE_UNIT = 0x1p24f;

fn widen(word: u32) -> vec4f {
    let even = unpack2x16float(word & 0x00FF00FFu);
    let odd = unpack2x16float((word >> 8u) & 0x00FF00FFu);
    return vec4(even.x, odd.x, even.y, odd.y);
}
