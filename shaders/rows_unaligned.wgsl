// The gather's destination, at any width and offset.

@group(0) @binding(3) var<storage, read_write> rows: array<f32>;

fn store_quad(row_start: u32, column: u32, weights: vec4f) {
    for (var i = 0u; i < 4u; i++) {
        if column + i < WIDTH {
            rows[row_start + column + i] = weights[i];
        }
    }
}
