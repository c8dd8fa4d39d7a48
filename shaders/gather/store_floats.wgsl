// The gather's destination in f32, at any offset and stride.

@group(0) @binding(3) var<storage, read_write> rows: array<u32>;

fn store_quad(at: u32, bits: vec4u, wanted: vec4<bool>) {
    for (var i = 0u; i < 4u; i++) {
        if wanted[i] {
            rows[at + i] = bits[i];
        }
    }
}
