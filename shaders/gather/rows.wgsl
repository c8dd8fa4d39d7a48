// Ids to rows, decoded, scaled and combined on their way to the destination. tokens_first.wgsl and channels_first.wgsl
// say what a workgroup does, and a store_*.wgsl converts and writes.
//
// Bindings 0 and 5: lib/table.wgsl. 1: Gathering. 2: ids_*.wgsl. 3: store_*.wgsl. 15: lib/status.wgsl.

#import lib/table
#import lib/status
#import {ids}
#import {store}

struct Gathering {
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
    tokens: u32,
    // The ids of a token, whose rows are summed or multiplied. With several, the table is one piece.
    ways: u32,
    multiplies: u32,
    first_value: u32,
    stride: u32,
    // The channels of this dispatch, if they come first.
    first_column: u32,
    columns: u32,
    scale: f32,
    seal: u32,
}

@group(0) @binding(1) var<uniform> params: Gathering;

fn embedded(loaded: Loaded, quad: u32) -> vec4f {
    var weights = scaled_weights(loaded, quad);
    // Multiplying by one may flush subnormals.
    if params.scale != 1.0 {
        weights *= params.scale;
    }
    if HAS_OFFSETS {
        return weights;
    }
    // A product of zero may lose its sign, as it does through FXC.
    let factors = bitcast<u32>(params.scale) ^ bitcast<u32>(loaded.scale.x);
    let zeros = (bitcast<vec4u>(quad_weights(loaded.span, quad)) ^ vec4(factors)) & vec4(0x80000000u);
    let bits = bitcast<vec4u>(weights);
    return bitcast<vec4f>(select(bits, zeros, (bits << vec4(1u)) == vec4(0u)));
}

// Whether this dispatch writes a token, or another piece's does.
fn is_ours(token: u32) -> bool {
    let id = ids[params.first_position + token * params.ways];
    return id - params.first_row < params.rows || id - params.first_served >= params.served;
}

// A quad of a token's vector, as bits.
fn gathered(token: u32, span: u32, quad: u32) -> vec4u {
    var total = vec4f();
    for (var way = 0u; way < params.ways; way++) {
        let id = ids[params.first_position + token * params.ways + way];
        var weights = vec4f();
        if id - params.first_row < params.rows {
            weights = embedded(load(find_row(params.first_byte, id - params.first_row), span), quad);
        } else if id > params.last_id && span == 0u {
            atomicOr(&status, ID_OUT_OF_RANGE);
        }
        if way == 0u {
            total = weights;
        } else {
            total = select(total + weights, total * weights, params.multiplies != 0u);
        }
    }
    return bitcast<vec4u>(total);
}
