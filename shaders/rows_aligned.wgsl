// The gather's destination, when every row starts on 16 bytes.

@group(0) @binding(3) var<storage, read_write> rows: array<vec4f>;

fn store_quad(row_start: u32, column: u32, weights: vec4f) {
    rows[(row_start + column) / 4u] = weights;
}
