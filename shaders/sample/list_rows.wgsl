// Turns a mask into the list of the rows that it allows. A thread takes one word.
//
// Binding 1: Listing. 2: for each word of the mask, that word and the number of bits set before it. 3: the list.

#constant THREADS

struct Listing {
    words: u32,
}

@group(0) @binding(1) var<uniform> params: Listing;
@group(0) @binding(2) var<storage, read> words: array<vec2u>;
@group(0) @binding(3) var<storage, read_write> list: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x >= params.words {
        return;
    }
    var at = words[thread.x].y;
    for (var bits = words[thread.x].x; bits != 0u; bits &= bits - 1u) {
        list[at] = thread.x * 32u + firstTrailingBit(bits);
        at++;
    }
}
