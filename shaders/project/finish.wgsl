// What the projection kernels share: their bindings, and the step from a dot product to a logit.
// kernels/src/finish.rs is the twin. The entry point's file, or one that it imports, gives `piece_row` and `taken_rows`,
// which say what rows a dispatch takes, and `put_logit`.
//
// Binding 1: Projection. Binding 2: states from stage.wgsl. Binding 4: the bias.

#import lib/table
#import lib/soft_cap
#constant TOKEN_SLOTS

// Rows and tokens count from the first of this dispatch.
struct Projection {
    // Where the piece of the table starts, and where in that piece this dispatch does.
    first_byte: u32,
    first_row: u32,
    rows: u32,
    first_staged: u32,
    tokens: u32,
    first_logit: u32,
    logit_stride: u32,
    has_bias: u32,
    scale: f32,
    // Zero if the head has none.
    soft_cap: f32,
    // The row of the whole table that the piece starts at.
    piece_start: u32,
    // Where the rows are ranked and no logit is written: the number of the first segment.
    first_segment: u32,
    // SPANS again. Given the constant, compilers unroll a row's few turns, and need the registers of them all.
    spans: u32,
}

@group(0) @binding(1) var<uniform> params: Projection;
@group(0) @binding(2) var<storage, read> staged: array<vec4u>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;

// Past the last row or token, a kernel works on the last again, and `store_logit` drops the result.
fn taken_row(row: u32) -> Row {
    return find_row(params.first_byte, piece_row(min(row, taken_rows() - 1u)));
}

fn token_address(token: u32) -> u32 {
    return (params.first_staged + min(token, params.tokens - 1u)) * TOKEN_SLOTS;
}

// `sum + dot(weights, values)` takes one instruction more.
fn add_products(sum: f32, weights: vec4f, values: vec4f) -> f32 {
    return fma(weights.w, values.w, fma(weights.z, values.z, fma(weights.y, values.y, fma(weights.x, values.x, sum))));
}

fn store_logit(row: u32, token: u32, product: f32) {
    if row >= taken_rows() || token >= params.tokens {
        return;
    }
    var logit = product * params.scale;
    if params.has_bias != 0u {
        logit += bias[piece_row(row)];
    }
    put_logit(row, token, capped(logit, params.soft_cap));
}
