// Ids to rows. A workgroup decodes THREADS quads straight into the destination. Threads run across the width and then
// on to the next id, so that reads and writes both coalesce however narrow the table is.
//
// Bindings 0 and 5: table.wgsl. 1: Params. 2: ids. 3: rows_*.wgsl. 4: the status word.

struct Params {
    // The ids in this piece of the table.
    first_byte: u32,
    first_row: u32,
    rows: u32,
    // The ids that this dispatch and the others serve between them. The rest give zeros.
    first_served: u32,
    served: u32,
    // The last id that is no mistake.
    last_id: u32,
    first_position: u32,
    ids: u32,
    first_value: u32,
    scale: f32,
}

const ID_OUT_OF_RANGE = 1u;

@group(0) @binding(1) var<uniform> params: Params;
// Never written, but wgpu lets ids and rows share a buffer only if both are bound alike.
@group(0) @binding(2) var<storage, read_write> ids: array<u32>;
@group(0) @binding(4) var<storage, read_write> status: atomic<u32>;

fn embedded(loaded: Loaded, quad: u32) -> vec4f {
    var weights = scaled_weights(loaded, quad);
    // Multiplying by one may flush subnormals.
    if params.scale != 1.0 {
        weights *= params.scale;
    }
    if SCALE_ENTRY > FACTOR_F32 {
        return weights;
    }
    // A product of zero may lose its sign, as it does through FXC.
    let factors = bitcast<u32>(params.scale) ^ bitcast<u32>(loaded.scale.x);
    let zeros = (bitcast<vec4u>(quad_weights(loaded.span, quad)) ^ vec4(factors)) & vec4(0x80000000u);
    let bits = bitcast<vec4u>(weights);
    return bitcast<vec4f>(select(bits, zeros, (bits << vec4(1u)) == vec4(0u)));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let position = thread.x / (SPANS * QUADS);
    let span = thread.x % (SPANS * QUADS) / QUADS;
    let quad = thread.x % QUADS;
    let column = quad_column(span, quad);
    if position >= params.ids || column >= WIDTH {
        return;
    }
    let id = ids[params.first_position + position];
    let row = id - params.first_row;
    var weights = vec4f();
    if row < params.rows {
        weights = embedded(load(params.first_byte, row, span), quad);
    } else if id - params.first_served < params.served {
        return;
    } else if id > params.last_id && column == 0u {
        atomicOr(&status, ID_OUT_OF_RANGE);
    }
    store_quad(params.first_value + position * WIDTH, column, weights);
}
