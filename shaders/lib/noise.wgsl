// Gumbel noise from a step's key and a token id. kernels/src/select/noise.rs is the twin, and explains it.

fn scramble(word: u32) -> u32 {
    let once = (word ^ (word >> 16u)) * 0x7FEB352Du;
    let twice = (once ^ (once >> 15u)) * 0x846CA68Bu;
    return twice ^ (twice >> 16u);
}

// The built-in is only accurate in absolute terms near one, which is where the winners lie.
fn ln(x: f32, less_one: f32) -> f32 {
    let exponent = (bitcast<i32>(x) - 0x3F3504F3) >> 23u;
    let mantissa = bitcast<f32>(bitcast<i32>(x) - (exponent << 23u));
    let rest = select(mantissa - 1.0, less_one, exponent == 0);
    let z = rest / (2.0 + rest);
    let w = z * z;
    return f32(exponent) * 0.6931472 + z * (2.0 + w * (2.0 / 3.0 + w * (0.4 + w * (2.0 / 7.0 + w * (2.0 / 9.0)))));
}

fn gumbel(key: vec2u, id: u32) -> f32 {
    let bits = scramble(scramble(id ^ key.x) + key.y);
    let v = min((f32(bits >> 1u) + 0.5) * 0x1p-31f, 0x1.fffffep-1f);
    let wait = -ln(1.0 - v, -v);
    return -ln(wait, wait - 1.0);
}
