// The soft-cap on a logit. kernels/src/finish.rs is the twin.

// From here on, tanh rounds to one in f32.
const SATURATED = 9.1;

// Lambert's continued fraction for tanh(x / 8), and three doublings. The built-in gives NaN on Metal from about 44
// on, and is only accurate in absolute terms near zero.
fn bounded_tanh(x: f32) -> f32 {
    let y = x * 0.125;
    let z = y * y;
    var t = y * (945.0 + z * (105.0 + z)) / (945.0 + z * (420.0 + z * 15.0));
    for (var i = 0u; i < 3u; i++) {
        t = 2.0 * t / (1.0 + t * t);
    }
    return select(clamp(t, -1.0, 1.0), sign(x), abs(x) >= SATURATED);
}

// A cap of zero is none. A NaN stays one; it is found by its bits, as Metal compiles with fast math.
fn capped(logit: f32, cap: f32) -> f32 {
    if cap > 0.0 && (bitcast<u32>(logit) & 0x7FFFFFFFu) <= 0x7F800000u {
        return cap * bounded_tanh(logit / cap);
    }
    return logit;
}
