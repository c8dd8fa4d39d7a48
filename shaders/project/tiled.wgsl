// Large batches, bound by arithmetic. A workgroup multiplies TILE_ROWS rows by TILE_TOKENS tokens. At each step it
// decodes 32 columns of its rows into workgroup memory, once, beside the same columns of its tokens. Each thread then
// multiplies ROWS rows by TOKENS tokens in registers.
//
// Bindings: lib/table.wgsl, finish.wgsl and logits.wgsl. States are staged as [token][span][quad].

#import project/logits
#constant ROW_THREADS TOKEN_THREADS ROWS TOKENS

const THREADS = ROW_THREADS * TOKEN_THREADS;
const TILE_ROWS = ROW_THREADS * ROWS;
const TILE_TOKENS = TOKEN_THREADS * TOKENS;
const STEP_QUADS = 8u;
const STEP_SPANS = STEP_QUADS / QUADS;

// Both are [quad][index ^ quad]. The exclusive or spreads the writes of adjacent threads over the banks.
var<workgroup> weight_tile: array<vec4f, STEP_QUADS * TILE_ROWS>;
var<workgroup> hidden_tile: array<vec4f, STEP_QUADS * TILE_TOKENS>;

fn fill_tiles(thread: u32, first_row: u32, first_token: u32, first_span: u32) {
    for (var i = thread; i < TILE_ROWS * STEP_SPANS; i += THREADS) {
        let row = i / STEP_SPANS;
        let span = first_span + i % STEP_SPANS;
        let loaded = load_row(first_row + row, min(span, SPANS - 1u));
        for (var q = 0u; q < QUADS; q++) {
            let quad = i % STEP_SPANS * QUADS + q;
            weight_tile[quad * TILE_ROWS + (row ^ quad)] = select(vec4f(), row_weights(loaded, span, q), span < SPANS);
        }
    }
    for (var i = thread; i < TILE_TOKENS * STEP_QUADS; i += THREADS) {
        let token = i / STEP_QUADS;
        let quad = i % STEP_QUADS;
        let at = min(first_span * QUADS + quad, SPANS * QUADS - 1u);
        hidden_tile[quad * TILE_TOKENS + (token ^ quad)] = bitcast<vec4f>(staged[token_address(first_token + token) + at]);
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = group.y * TILE_ROWS;
    let first_token = group.x * TILE_TOKENS;
    // Adjacent threads take adjacent rows, so that they write adjacent logits.
    let row = thread % ROW_THREADS;
    let token = thread / ROW_THREADS;
    var sums: array<array<f32, ROWS>, TOKENS>;

    for (var span = 0u; span < SPANS; span += STEP_SPANS) {
        fill_tiles(thread, first_row, first_token, span);
        workgroupBarrier();
        for (var quad = 0u; quad < STEP_QUADS; quad++) {
            var weights: array<vec4f, ROWS>;
            for (var r = 0u; r < ROWS; r++) {
                weights[r] = weight_tile[quad * TILE_ROWS + ((r * ROW_THREADS + row) ^ quad)];
            }
            for (var t = 0u; t < TOKENS; t++) {
                let values = hidden_tile[quad * TILE_TOKENS + ((t * TOKEN_THREADS + token) ^ quad)];
                for (var r = 0u; r < ROWS; r++) {
                    sums[t][r] += dot(weights[r], values);
                }
            }
        }
        workgroupBarrier();
    }

    for (var t = 0u; t < TOKENS; t++) {
        for (var r = 0u; r < ROWS; r++) {
            store_logit(first_row + r * ROW_THREADS + row, first_token + t * TOKEN_THREADS + token, sums[t][r]);
        }
    }
}
