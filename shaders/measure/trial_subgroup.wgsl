// Checks what project/fold_subgroup.wgsl needs and WGSL does not promise: that subgroups are runs of adjacent
// threads. One workgroup. Binding 3: a word for each thread, set to 1 where it holds.

enable subgroups;

#constant THREADS

@group(0) @binding(3) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let size = subgroupAdd(1u);
    var holds = countOneBits(size) == 1u;
    for (var distance = 1u; distance < THREADS; distance *= 2u) {
        let partner = subgroupShuffleXor(thread, distance);
        holds = holds && (distance >= size || partner == (thread ^ distance));
    }
    words[thread] = u32(holds);
}
