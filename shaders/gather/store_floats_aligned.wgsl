// The gather's destination in f32, when every line is whole, aligned quads.

@group(0) @binding(3) var<storage, read_write> rows: array<vec4u>;

fn store_quad(at: u32, bits: vec4u, wanted: vec4<bool>) {
    if all(wanted) {
        rows[at / 4u] = bits;
    } else {
        rows[at / 4u] = select(rows[at / 4u], bits, wanted);
    }
}
