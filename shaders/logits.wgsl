// A projection whose rows the host counts, and whose logits are its result.
//
// Binding 3: the logits, token by token.

@group(0) @binding(3) var<storage, read_write> logits: array<f32>;

fn taken_rows() -> u32 {
    return params.rows;
}

fn put_logit(row: u32, token: u32, logit: f32) {
    logits[params.first_logit + token * params.logit_stride + row] = logit;
}
