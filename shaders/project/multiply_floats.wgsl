// How streaming.wgsl multiplies a loaded span: decoded to f32. States are staged as [token][quad][span].

#import project/streaming

const TOGETHER = ROWS;

fn multiply_quad(span: u32, quad: u32) {
    if quad >= QUADS {
        return;
    }
    var weights: array<vec4f, ROWS>;
    for (var r = 0u; r < ROWS; r++) {
        weights[r] = row_weights(loaded[r], span, quad);
    }
    for (var t = 0u; t < TOKENS; t++) {
        let values = bitcast<vec4f>(staged[tokens[t] + quad * SPANS + span]);
        for (var r = 0u; r < ROWS; r++) {
            sums[t][r] = add_products(sums[t][r], weights[r], values);
        }
    }
}

fn multiply(span: u32, first_row: u32) {
    multiply_quad(span, 0u);
    multiply_quad(span, 1u);
    multiply_quad(span, 2u);
    multiply_quad(span, 3u);
    multiply_quad(span, 4u);
    multiply_quad(span, 5u);
    multiply_quad(span, 6u);
    multiply_quad(span, 7u);
}
