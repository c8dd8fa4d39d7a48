// A projection whose logits are its result.
//
// Binding 3: the logits, token by token.

#import project/finish
#import {take}

@group(0) @binding(3) var<storage, read_write> logits: array<f32>;

fn put_logit(row: u32, token: u32, logit: f32) {
    logits[params.first_logit + token * params.logit_stride + row] = logit;
}
