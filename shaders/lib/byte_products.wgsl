// The product of a span of codes and a span of a state that stage_bytes.wgsl has rounded, by packed byte products.

#import lib/codes

// Two runs of 16 levels.
struct Levels {
    first: vec4u,
    second: vec4u,
    // The two steps. Then, with mins, the sum of each run's rounded values, and otherwise what its products start from.
    terms: vec4u,
}

// Codes of eight bits are multiplied as signed bytes, and so need no start.
const IS_SIGNED = ZERO == 128u;

// What `add_span` takes.
fn as_bytes(codes: Codes) -> Codes {
    let flip = vec4(select(0u, 0x80808080u, IS_SIGNED));
    return Codes(codes.first ^ flip, codes.second ^ flip, codes.scales, codes.mins);
}

fn run_product(bytes: vec4u, levels: vec4u, start: u32) -> f32 {
    var sum = select(bitcast<i32>(start), 0, HAS_MINS || IS_SIGNED);
    sum += dot4I8Packed(bytes.x, levels.x);
    sum += dot4I8Packed(bytes.y, levels.y);
    sum += dot4I8Packed(bytes.z, levels.z);
    sum += dot4I8Packed(bytes.w, levels.w);
    return f32(sum);
}

fn add_span(sum: f32, codes: Codes, levels: Levels) -> f32 {
    let terms = bitcast<vec4f>(levels.terms);
    let first = run_product(codes.first, levels.first, levels.terms.z) * terms.x;
    let second = run_product(codes.second, levels.second, levels.terms.w) * terms.y;
    let scaled = fma(second, codes.scales.y, fma(first, codes.scales.x, sum));
    if HAS_MINS {
        return fma(-codes.mins.y, terms.w, fma(-codes.mins.x, terms.z, scaled));
    }
    return scaled;
}
