// What the projection kernels share: their bindings, and the step from a dot product to a logit.
// src/cpu/finish.rs is the twin. take_*.wgsl says which rows a dispatch takes.
//
// Binding 1: Params. Binding 2: states from stage.wgsl. Binding 3: logits, token by token. Binding 4: the bias.

// Rows and tokens count from the first of this dispatch.
struct Params {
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
}

// From here on, tanh rounds to one in f32.
const SATURATED = 9.1;

@group(0) @binding(1) var<uniform> params: Params;
@group(0) @binding(2) var<storage, read> staged: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> logits: array<f32>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;

// Past the last row or token, a kernel works on the last again, and `store_logit` drops the result.
fn load_row(row: u32, span: u32) -> Loaded {
    return load(params.first_byte, piece_row(min(row, params.rows - 1u)), span);
}

fn token_address(token: u32) -> u32 {
    return (params.first_staged + min(token, params.tokens - 1u)) * SPANS * QUADS;
}

// Lambert's continued fraction for tanh(x / 8), and three doublings. The built-in gives NaN on Metal from about 44
// on, and is only accurate in absolute terms near zero.
fn bounded_tanh(x: f32) -> f32 {
    let y = x * 0.125;
    let z = y * y;
    var t = y * (945.0 + z * (105.0 + z)) / (945.0 + z * (420.0 + z * 15.0));
    for (var i = 0u; i < 3u; i++) {
        t = 2.0 * t / (1.0 + t * t);
    }
    return select(clamp(t, -1.0, 1.0), sign(x), abs(x) >= SATURATED);
}

fn store_logit(row: u32, token: u32, product: f32) {
    if row >= params.rows || token >= params.tokens {
        return;
    }
    var logit = product * params.scale;
    if params.has_bias != 0u {
        logit += bias[piece_row(row)];
    }
    // A NaN must stay one. It is found by its bits, as Metal compiles with fast math.
    if params.soft_cap > 0.0 && (bitcast<u32>(logit) & 0x7FFFFFFFu) <= 0x7F800000u {
        logit = params.soft_cap * bounded_tanh(logit / params.soft_cap);
    }
    logits[params.first_logit + token * params.logit_stride + row] = logit;
}
