// The gather's destination in 16 bits, when every line is whole, aligned quads.

#import gather/narrow

@group(0) @binding(3) var<storage, read_write> rows: array<vec2u>;

fn packed(values: vec4u) -> vec2u {
    return values.xz | (values.yw << vec2(16u));
}

fn store_quad(at: u32, bits: vec4u, wanted: vec4<bool>) {
    var words = packed(narrowed(bits));
    if !all(wanted) {
        let mask = packed(select(vec4(0u), vec4(0xFFFFu), wanted));
        words = (words & mask) | (rows[at / 4u] & ~mask);
    }
    rows[at / 4u] = words;
}
