// Measures read bandwidth. A workgroup reads THREADS * LOADS adjacent 16-byte words and does next to nothing with them.
//
// Binding 0: the bytes. Binding 3: a word that keeps the loads from being optimised away.

#constant THREADS LOADS

@group(0) @binding(0) var<storage, read> table: array<vec4u>;
@group(0) @binding(3) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let last = arrayLength(&table) - 1u;
    var mixed = vec4u();
    for (var i = 0u; i < LOADS; i++) {
        mixed += table[min((group.x * LOADS + i) * THREADS + thread, last)];
    }
    if all(mixed == vec4(0x9E3779B9u)) {
        words[0] = thread;
    }
}
