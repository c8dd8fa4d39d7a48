// The backward pass of a gather. A thread owns one column of one distinct row, and adds that row's terms in the order
// of their tokens, so no atomic is needed. kernels/src/train/gradients.rs is the twin.
//
// Binding 1: Summing. 2: the gradients, as [token][width]. 3: the sums. 4: for each sum where its entries start, and one
// more; then the entries, each a token times its ways, plus a way. 5: the sums so far. 6: the row of each entry.

#constant THREADS

struct Summing {
    width: u32,
    ways: u32,
    // Whether a token is the product of two rows, so that each one's gradient is times the other.
    multiplies: u32,
}

@group(0) @binding(1) var<uniform> params: Summing;
@group(0) @binding(2) var<storage, read> gradients: array<f32>;
@group(0) @binding(3) var<storage, read_write> sums: array<f32>;
@group(0) @binding(4) var<storage, read> entries: array<u32>;
@group(0) @binding(5) var<storage, read> earlier: array<f32>;
@group(0) @binding(6) var<storage, read> factors: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x >= params.width {
        return;
    }
    let at = thread.y * params.width + thread.x;
    var sum = earlier[at];
    for (var next = entries[thread.y]; next < entries[thread.y + 1u]; next++) {
        let entry = entries[next];
        var term = gradients[entry / params.ways * params.width + thread.x];
        if params.multiplies != 0u {
            term *= factors[(entry ^ 1u) * params.width + thread.x];
        }
        sum += term;
    }
    sums[at] = sum;
}
