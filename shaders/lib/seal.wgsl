// Ends a call whose last dispatch writes no seal of its own. One thread does it.
//
// Binding 1: Sealing. 15: status.wgsl.

#import lib/status

struct Sealing {
    seal: u32,
}

@group(0) @binding(1) var<uniform> params: Sealing;

@compute @workgroup_size(1)
fn main() {
    put_seal(params.seal);
}
