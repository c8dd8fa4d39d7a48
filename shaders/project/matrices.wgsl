// Large batches, on cooperative matrices of SIDE x SIDE with f32 sums. A workgroup is one subgroup, and
// multiplies TILE_ROWS rows by TILE_TOKENS tokens, 32 columns at a step.
//
// The matrices take f16, so each state is scaled by a power of two that puts its peak near 2^14. For an F16 table it is
// multiplied twice: its leading 11 bits, and what that leaves over. Together they have 22 bits. With ROUNDS_TO_HALVES,
// for a quantised table, weights and states are rounded to f16 and multiplied once.
//
// Bindings: lib/table.wgsl, finish.wgsl and logits.wgsl. States are staged as [token][span][quad].

#import project/logits
#import {matrix_types}
#constant THREADS ROUNDS_TO_HALVES

const ROW_BLOCKS = 4u;
const TOKEN_BLOCKS = 2u;
const TILE_ROWS = ROW_BLOCKS * SIDE;
const TILE_TOKENS = TOKEN_BLOCKS * SIDE;
const SPLITS = ROUNDS_TO_HALVES == 0u;
const STEP = 32u;
const STEP_SPANS = STEP / SPAN;

// Both are [index][column]. The states' leftovers follow the states.
var<workgroup> weight_tile: array<f16, TILE_ROWS * STEP>;
var<workgroup> hidden_tile: array<f16, 2u * TILE_TOKENS * STEP>;
var<workgroup> sum_tile: array<f32, SIDE * SIDE>;
// The biased exponent of each token's peak.
var<workgroup> exponents: array<u32, TILE_TOKENS>;

fn power_of_two(biased_exponent: u32) -> f32 {
    return bitcast<f32>(biased_exponent << 23u);
}

fn find_exponents(thread: u32, first_token: u32) {
    for (var token = thread; token < TILE_TOKENS; token += THREADS) {
        var peaks = vec4u();
        for (var quad = 0u; quad < SPANS * QUADS; quad++) {
            peaks = max(peaks, staged[token_address(first_token + token) + quad] & vec4(0x7FFFFFFFu));
        }
        // Within these, the factor and its inverse are both normal numbers.
        exponents[token] = clamp(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)) >> 23u, 15u, 254u);
    }
}

fn fill_tiles(thread: u32, first_row: u32, first_token: u32, first_span: u32) {
    for (var turn = 0u; turn < (TILE_ROWS * STEP_SPANS + THREADS - 1u) / THREADS; turn++) {
        let i = turn * THREADS + thread;
        if i >= TILE_ROWS * STEP_SPANS {
            continue;
        }
        let span = first_span + i % STEP_SPANS;
        let loaded = load(taken_row(first_row + i / STEP_SPANS), min(span, SPANS - 1u));
        for (var quad = 0u; quad < QUADS; quad++) {
            let weights = vec4h(select(vec4f(), row_weights(loaded, span, quad), span < SPANS));
            for (var column = 0u; column < 4u; column++) {
                weight_tile[i * SPAN + 4u * quad + column] = weights[column];
            }
        }
    }
    // A token has eight quads, and there are at least 16 tokens and at most 128 threads.
    for (var turn = 0u; turn < TILE_TOKENS * STEP / 4u / THREADS; turn++) {
        let i = turn * THREADS + thread;
        let token = i / (STEP / 4u);
        let quad = min(first_span * QUADS + i % (STEP / 4u), SPANS * QUADS - 1u);
        let values = bitcast<vec4f>(staged[token_address(first_token + token) + quad]);
        let scaled = values * power_of_two(268u - exponents[token]);
        // By masking, as a compiler may drop a conversion to f16 and back.
        let leading = bitcast<vec4f>(bitcast<vec4u>(scaled) & vec4(0xFFFFE000u));
        for (var column = 0u; column < 4u; column++) {
            hidden_tile[4u * i + column] = f16(select(scaled, leading, SPLITS)[column]);
            if SPLITS {
                hidden_tile[TILE_TOKENS * STEP + 4u * i + column] = f16(scaled[column] - leading[column]);
            }
        }
    }
}

// From `sum_tile`, which has just been written, and is free afterwards.
fn store_block(block: u32, thread: u32, first_row: u32, first_token: u32) {
    workgroupBarrier();
    for (var i = thread; i < SIDE * SIDE; i += THREADS) {
        let token = block / ROW_BLOCKS * SIDE + i / SIDE;
        let row = block % ROW_BLOCKS * SIDE + i % SIDE;
        store_logit(first_row + row, first_token + token, sum_tile[i] * power_of_two(exponents[token] - 14u));
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = group.y * TILE_ROWS;
    let first_token = group.x * TILE_TOKENS;
    find_exponents(thread, first_token);
    for (var i = thread; i < SIDE * SIDE; i += THREADS) {
        sum_tile[i] = 0.0;
    }
    workgroupBarrier();
    var sums: array<Sums, TOKEN_BLOCKS * ROW_BLOCKS>;
    for (var block = 0u; block < TOKEN_BLOCKS * ROW_BLOCKS; block++) {
        sums[block] = coopLoadT<Sums>(&sum_tile[0], SIDE);
    }

    for (var span = 0u; span < SPANS; span += STEP_SPANS) {
        fill_tiles(thread, first_row, first_token, span);
        workgroupBarrier();
        for (var column = 0u; column < STEP; column += SIDE) {
            for (var t = 0u; t < TOKEN_BLOCKS; t++) {
                let leading = coopLoadT<States>(&hidden_tile[t * SIDE * STEP + column], STEP);
                let rest = coopLoadT<States>(&hidden_tile[(TILE_TOKENS + t * SIDE) * STEP + column], STEP);
                for (var r = 0u; r < ROW_BLOCKS; r++) {
                    let weights = coopLoad<Weights>(&weight_tile[r * SIDE * STEP + column], STEP);
                    let block = t * ROW_BLOCKS + r;
                    if SPLITS {
                        sums[block] = coopMultiplyAdd(rest, weights, sums[block]);
                    }
                    sums[block] = coopMultiplyAdd(leading, weights, sums[block]);
                }
            }
        }
        workgroupBarrier();
    }

    // Unrolled by hand: a compiler that leaves this rolled keeps all the sums in memory.
    coopStoreT(sums[0], &sum_tile[0], SIDE);
    store_block(0u, thread, first_row, first_token);
    coopStoreT(sums[1], &sum_tile[0], SIDE);
    store_block(1u, thread, first_row, first_token);
    coopStoreT(sums[2], &sum_tile[0], SIDE);
    store_block(2u, thread, first_row, first_token);
    coopStoreT(sums[3], &sum_tile[0], SIDE);
    store_block(3u, thread, first_row, first_token);
    coopStoreT(sums[4], &sum_tile[0], SIDE);
    store_block(4u, thread, first_row, first_token);
    coopStoreT(sums[5], &sum_tile[0], SIDE);
    store_block(5u, thread, first_row, first_token);
    coopStoreT(sums[6], &sum_tile[0], SIDE);
    store_block(6u, thread, first_row, first_token);
    coopStoreT(sums[7], &sum_tile[0], SIDE);
    store_block(7u, thread, first_row, first_token);
}
