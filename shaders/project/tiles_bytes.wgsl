// The tiles of tiled.wgsl as codes and levels, for packed byte products. States are from stage_bytes.wgsl.

#import project/tiled
#import lib/byte_products
#import lib/scaled_codes

// So that every thread has a span of a row to decode.
const STEP_SPANS = 2u;

var<workgroup> code_tile: array<array<Codes, TILE_ROWS>, STEP_SPANS>;
var<workgroup> level_tile: array<array<Levels, TILE_TOKENS>, STEP_SPANS>;

fn fill_tiles(thread: u32, first_row: u32, first_token: u32, first_span: u32) {
    let part = thread % STEP_SPANS;
    let span = min(first_span + part, SPANS - 1u);
    for (var turn = 0u; turn < turns(TILE_ROWS * STEP_SPANS); turn++) {
        let row = (turn * THREADS + thread) / STEP_SPANS;
        if row < TILE_ROWS {
            code_tile[part][row] = as_bytes(scaled_codes(load(taken_row(first_row + row), span)));
        }
    }
    for (var turn = 0u; turn < turns(TILE_TOKENS * STEP_SPANS); turn++) {
        let token = (turn * THREADS + thread) / STEP_SPANS;
        if token < TILE_TOKENS {
            let at = token_address(first_token + token) + span;
            level_tile[part][token] = Levels(staged[at], staged[at + SPANS], staged[at + 2u * SPANS]);
        }
    }
}

fn multiply_tiles(thread: u32, spans: u32) {
    for (var part = 0u; part < spans; part++) {
        var codes: array<Codes, ROWS>;
        for (var r = 0u; r < ROWS; r++) {
            codes[r] = code_tile[part][tile_row(thread, r)];
        }
        for (var t = 0u; t < TOKENS; t++) {
            let levels = level_tile[part][tile_token(thread, t)];
            for (var r = 0u; r < ROWS; r++) {
                sums[t][r] = add_span(sums[t][r], codes[r], levels);
            }
        }
    }
}
