// The tiles of tiled.wgsl in f32, 32 columns at a step. States are from stage_floats.wgsl, as [token][span][quad].

#import project/tiled

const STEP_QUADS = 8u;
const STEP_SPANS = STEP_QUADS / QUADS;

// Each quad shuffles the places of adjacent threads, by an exclusive or, which spreads their writes over the banks.
var<workgroup> weight_tile: array<array<vec4f, TILE_ROWS>, STEP_QUADS>;
var<workgroup> hidden_tile: array<array<vec4f, TILE_TOKENS>, STEP_QUADS>;

fn fill_tiles(thread: u32, first_row: u32, first_token: u32, first_span: u32) {
    for (var turn = 0u; turn < turns(TILE_ROWS * STEP_SPANS); turn++) {
        let i = turn * THREADS + thread;
        if i < TILE_ROWS * STEP_SPANS {
            let row = i / STEP_SPANS;
            let span = first_span + i % STEP_SPANS;
            let loaded = load(taken_row(first_row + row), min(span, SPANS - 1u));
            for (var q = 0u; q < QUADS; q++) {
                let quad = i % STEP_SPANS * QUADS + q;
                weight_tile[quad][row ^ (quad % ROW_THREADS)] = row_weights(loaded, span, q);
            }
        }
    }
    for (var turn = 0u; turn < turns(TILE_TOKENS * STEP_QUADS); turn++) {
        let i = turn * THREADS + thread;
        if i < TILE_TOKENS * STEP_QUADS {
            let token = i / STEP_QUADS;
            let quad = i % STEP_QUADS;
            let at = min(first_span * QUADS + quad, SPANS * QUADS - 1u);
            let values = staged[token_address(first_token + token) + at];
            hidden_tile[quad][token ^ (quad % TOKEN_THREADS)] = bitcast<vec4f>(values);
        }
    }
}

fn multiply_tiles(thread: u32, spans: u32) {
    for (var quad = 0u; quad < spans * QUADS; quad++) {
        let row = tile_row(thread, 0u) ^ (quad % ROW_THREADS);
        let token = tile_token(thread, 0u) ^ (quad % TOKEN_THREADS);
        var weights: array<vec4f, ROWS>;
        for (var r = 0u; r < ROWS; r++) {
            weights[r] = weight_tile[quad][r * ROW_THREADS + row];
        }
        for (var t = 0u; t < TOKENS; t++) {
            let values = hidden_tile[quad][t * TOKEN_THREADS + token];
            for (var r = 0u; r < ROWS; r++) {
                sums[t][r] = add_products(sums[t][r], weights[r], values);
            }
        }
    }
}
